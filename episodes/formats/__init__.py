"""Other tools' formats: importing from them, and exporting to them."""
