#!/bin/bash
# Each job of the array makes a file of its own, so no writer is shared and Ray is not needed.
#   sbatch examples/launch/slurm_array.sbatch [TASK] [EPISODES_EACH] [FOLDER]
# A job that is stopped and run again goes on where it was.
#SBATCH --job-name=demoforge
#SBATCH --array=0-15
#SBATCH --cpus-per-task=4
#SBATCH --mem=4G
#SBATCH --time=00:30:00
#SBATCH --requeue
set -euo pipefail

# Each --seed stands for its own range of episode seeds, so no two jobs make the same episode.
demoforge generate "${1:-stack}" -n "${2:-10000}" -o "${3:-runs/array}/part-$SLURM_ARRAY_TASK_ID.hdf5" \
    --seed "$SLURM_ARRAY_TASK_ID" --workers "$SLURM_CPUS_PER_TASK"
