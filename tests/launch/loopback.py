"""A Ray cluster of two nodes that talks to 127.0.0.1 alone. It prints its address, and ends with its standard input.

A head node's dashboard process asks for cloud metadata and reports to Ray's makers even with usage statistics off,
so it is not started.
"""

import contextlib
import os
import secrets
import subprocess
import sys
import tempfile


def environment(folder):
    return {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name, this keeps Ray on loopback on any system.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(16),
        "RAY_TMPDIR": folder,
        "RAY_enable_metrics_collection": "0",
    }


@contextlib.contextmanager
def cluster():
    """Its address, the variables that a command needs to join it, and its process."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        variables, pipes = environment(folder), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-P", __file__], env=os.environ | variables, **pipes) as process:
            yield process.stdout.readline().strip(), variables, process


if __name__ == "__main__":
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    assert callable(Node.start_api_server)
    Node.start_api_server = lambda *_, **__: None
    nodes = Cluster()
    options = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "include_log_monitor": False, "no_monitor": True}
    nodes.add_node(include_dashboard=False, **options)
    nodes.add_node(**options)
    print(nodes.address, flush=True)
    sys.stdin.read()
    nodes.shutdown()
