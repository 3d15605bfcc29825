#!/bin/bash
# Impute trace tables on several nodes. UNTRIED ON A REAL CLUSTER: the command is tested under
# mpiexec on one machine only. Start with a small table, and adapt the requests to your site.
#
#   sbatch impute.slurm core.csv --output imputed.csv
#
# If the job reaches its time limit, submit it again: finished regions are reused.

#SBATCH --job-name=impute
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=16
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=2G
#SBATCH --time=01:00:00

set -euo pipefail

# An environment with chromatin-book and mpi4py, on a file system that every node sees.
source "${VENV:-.venv}/bin/activate"

# One rank works on one core. Rank 0 also reads and writes, so it holds the whole table.
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 NUMBA_NUM_THREADS=1

# The launcher must belong to the MPI that mpi4py loads; the command stops if it does not. To use
# your site's MPI and its fast network: pip uninstall mpich, and load the site's module here.
mpiexec -n "$SLURM_NTASKS" chromatin-book impute "$@"
