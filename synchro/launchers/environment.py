"""What a job must not inherit from a caller that is itself a rank, a job step or a batch job."""

import re
from collections.abc import Mapping

from synchro.system import output

RANK_MARKS = ("PMI_RANK", "PMI_ID", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")

# What a launcher tells its ranks. Settings such as OMPI_MCA_btl, PMIX_MCA_gds and MPIR_CVAR_* are the user's.
_OF_A_RANK = (
    r"PMI_(RANK|SIZE|FD|ID|PORT|JOBID|HOSTNAME|SPAWNED|LOCAL_\w+|UNIVERSE_SIZE|CONTROL_PORT|SHARED_SECRET)"
    r"|PMIX_(?!MCA_|INSTALL_PREFIX|PREFIX)\w+|PRTE_LAUNCHED|HYDI_\w+|MPI_LOCAL(NRANKS|RANKID)"
    r"|MPIR_CVAR_CH3_INTERFACE_HOSTNAME|OMPI_(COMM_)?WORLD_\w+"
    r"|OMPI_(UNIVERSE_SIZE|APP_CTX_NUM_PROCS|NUM_APP_CTX|FIRST_RANKS|ARGV|COMMAND|FILE_LOCATION)"
    r"|OMPI_MCA_(ess\w*|pmix|num_procs|initial_wdir)"
    r"|OMPI_MCA_orte_(\w+_uri|ess_\w+|num_\w+|launch|app_num|precondition_transports|bound_at_launch|\w+_session_dir)"
    r"|SLURM_(STEP\w+|PROCID|LOCALID|GTIDS|TASK_PID|(CPU|MEM)_BIND\w*|SRUN_COMM_\w+|PMI\w+|PTY_\w+)"
    r"|SYNCHRO_(WORLD_SIZE|ARGUMENTS|RECORD)"
)

# By default these bind every job to the same first cores.
_UNBOUND = {
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "I_MPI_PIN": "0",
    "MV2_ENABLE_AFFINITY": "0",
}


def for_jobs(inherited: Mapping[str, str]) -> dict[str, str]:
    """For jobs on this host or in this allocation."""
    launched = any(name in inherited for name in (*RANK_MARKS, "SLURM_PROCID", "SYNCHRO_WORLD_SIZE", "SYNCHRO_RECORD"))
    kept = {name: value for name, value in inherited.items() if not (launched and re.fullmatch(_OF_A_RANK, name))}
    return {**_UNBOUND, **output.VARIABLES, **kept}


def for_submission(inherited: Mapping[str, str]) -> dict[str, str]:
    """For a new allocation, which the variables of the caller's own would misdescribe."""
    own = r"(SLURM_(?!CONF|MPI_TYPE|JWT|CLUSTERS)|SLURMD_|SQUEUE_|SCANCEL_)\w+|SYNCHRO_ATTEMPTS|" + _OF_A_RANK
    return {name: value for name, value in inherited.items() if not re.fullmatch(own, name)}
