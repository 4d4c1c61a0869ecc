"""Which column is the processor count, the message size and so on."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from mlperf_predict.errors import UserError, did_you_mean
from mlperf_predict.table.names import match, words

# Each role's usual names, best first, without case, punctuation or a leading "number of".
USUAL_NAMES = {
    "processors": "processors processes procs ranks tasks np p pes proc process processor worldsize "
    "cores cpus alloccpus workers gpus",
    "nodes": "nodes node hosts machines",
    "ppn": "ppn processespernode processorspernode procspernode rankspernode taskspernode tpn",
    "threads": "threads thread ompthreads ompnumthreads threadsperprocess threadsperrank threadspertask "
    "cpuspertask omp nt",
    "message_bytes": "messagebytes messagesize msgbytes msgsize messagelength msglen bytes sizebytes "
    "messagesizebytes messagesizeb msgsizebytes",
    "direction": "direction twoway bidirectional",
    "gpus": "gpus",
    "size": "",  # it has too many names, so the times tell which input it is
    "cores": "",  # the column of `processors`, if it counts the threads' cores too
    "cores_per_node": "corespernode cpuspernode",
    "gpus_per_node": "gpuspernode",
    "grid_rows": "",  # of a grid of processes, as HPL's P and Q
    "grid_columns": "",
    "machine": "machine system cluster site partition platform instance instancetype arch",  # a label
    "steps": "steps timesteps iterations iters",
    "link": "linkmbit linkgbit linkmbps linkgbps linkspeed linkrate linkbandwidth bandwidth bandwidthmbit "
    "bandwidthgbit bandwidthmbps bandwidthgbps networkbandwidth networkgbit",
    "latency": "latencyus linklatency linklatencyus networklatency",
    "clock": "clock clockghz clockmhz ghz mhz cpuspeed cpughz cpumhz cpufreq",
    "flops": "flopspercycle peakflops peakgflops",
    "memory_bandwidth": "memorybandwidth memorybandwidthgbs membandwidth membw membwgbs",
}
# Properties of a machine, each with the most that it can do: the time follows it to at most this power.
HARDWARE = {"link": -1, "latency": 1, "clock": -1, "flops": -1, "memory_bandwidth": -1, "cores_per_node": -1}
RESOURCES = ("nodes", "processors", "ppn", "threads", "gpus")  # the roles that a scheduler is asked for
_GRID = ("grid_rows", "grid_columns")
_CORES = ("cores", "cpus")
_COUNT_WORDS = {"number", "num", "no", "nr", "nb", "n", "of", "count", "total", "mpi", "req", "requested"}


def guess_roles(columns: Iterable[str], given: Mapping[str, str | None] | None = None) -> dict[str, str]:
    """The column of each role that has one. `given` overrides the guess; None there means no column."""
    names = list(columns)
    given = {role: name and (match(name, names) or name) for role, name in (given or {}).items()}
    for role, column in given.items():
        if role not in USUAL_NAMES:
            raise UserError(f"There is no role {role!r}. {did_you_mean(role, USUAL_NAMES)}")
        if column is not None and column not in names:
            raise UserError(
                f"The {role} role names {column!r}, which is no input. {did_you_mean(column, names)}"
            )
    free = {_stem(name): name for name in reversed(names) if name not in given.values()}
    by_letters = {str(name).casefold(): name for name in names}
    if by_letters.keys() >= {"p", "q", "nb"} and "p" in free:  # HPL's block size tells its P from any other p
        given = {"grid_rows": free.pop("p"), "grid_columns": by_letters["q"]} | given
    if given.get("cores") and "processors" not in given:
        given["processors"] = given["cores"]
    roles = {}
    for role, usual in USUAL_NAMES.items():
        spellings = (prefix + name for name in usual.split() for prefix in ("", "n", "num"))
        guess = next((free[spelling] for spelling in spellings if spelling in free), None)
        if (column := given.get(role, guess)) is not None:
            roles[role] = column
    if not given.keys() & {"processors", "cores"} and _stem(roles.get("processors", "")).endswith(_CORES):
        roles["cores"] = roles["processors"]
    return roles


def resource_columns(columns: Iterable[str], roles: Mapping[str, str]) -> list[str]:
    """The columns that say how much of a machine a run asks for."""
    names = list(columns)
    found = [roles.get(role) for role in (*RESOURCES, "gpus_per_node", *_GRID)]
    return [name for name in dict.fromkeys(found) if name is not None and name in names]


def cores(frame: pd.DataFrame, roles: Mapping[str, str]) -> np.ndarray:
    """The cores that each row's run occupies; ones where the table does not say."""
    processors, nodes, ppn, threads = _counts(frame, roles, "processors", "nodes", "ppn", "threads")
    node_size, *grid = _counts(frame, roles, "cores_per_node", *_GRID)
    if processors is None and "grid_rows" in roles:
        factors = [*grid, threads]
    elif processors is not None:
        # A count of cores already includes the threads.
        factors = [processors] if _counts_cores(roles) else [processors, threads]
    elif ppn is None and nodes is not None and node_size is not None:
        factors = [nodes, node_size]
    else:
        factors = [nodes, ppn, threads]
    return np.prod([np.ones(len(frame)), *(factor for factor in factors if factor is not None)], axis=0)


def tells_cores(roles: Mapping[str, str]) -> bool:
    """Whether `cores` counts cores. Nodes or GPUs alone do not say how many cores a run has."""
    if roles.get("processors") not in (None, roles.get("gpus")) or roles.keys() & {"ppn", "grid_rows"}:
        return True
    return "cores_per_node" in roles if "nodes" in roles else "threads" in roles and "gpus" not in roles


def nodes(frame: pd.DataFrame, roles: Mapping[str, str]) -> np.ndarray | None:
    """The whole nodes that each row's run occupies, if the table says."""
    stated, processors, ppn, node_size = _counts(frame, roles, "nodes", "processors", "ppn", "cores_per_node")
    if stated is not None:
        return stated
    if processors is not None and ppn is not None:
        return np.ceil(processors / ppn)
    return None if node_size is None else np.ceil(cores(frame, roles) / node_size)


def ranks(frame: pd.DataFrame, roles: Mapping[str, str]) -> np.ndarray | None:
    """The processes of each row's run, if the table says; without nodes, `ppn` is taken for them."""
    processors, count, ppn, threads = _counts(frame, roles, "processors", "nodes", "ppn", "threads")
    if processors is not None and not _counts_cores(roles):
        return processors
    if ppn is not None:
        return ppn if count is None else ppn * count
    return None if processors is None or threads is None else processors / threads


def gpus(frame: pd.DataFrame, roles: Mapping[str, str]) -> np.ndarray | None:
    """The GPUs that each row's run occupies, if the table says."""
    stated, each = _counts(frame, roles, "gpus", "gpus_per_node")
    if stated is not None or each is None:
        return stated
    return each if (count := nodes(frame, roles)) is None else each * count


def worker(measured: pd.DataFrame, roles: Mapping[str, str]) -> str:
    """What shares the work: a GPU, or else a core, or else a node. A core, if nothing else varied."""
    if (count := gpus(measured, roles)) is not None and (count > 0).all():
        unit = "GPU"
    else:
        unit = "node" if "nodes" in roles and not tells_cores(roles) else "core"
    is_constant = len(np.unique(workers(measured, roles, unit))) == 1
    return "core" if is_constant and len(np.unique(cores(measured, roles))) > 1 else unit


def workers(frame: pd.DataFrame, roles: Mapping[str, str], unit: str) -> np.ndarray:
    """How many of that kind of `worker` each row's run has."""
    count = {"GPU": gpus, "node": nodes, "core": cores}[unit](frame, roles)
    return cores(frame, roles) if count is None else count


def _counts_cores(roles: Mapping[str, str]) -> bool:
    return roles.get("cores") == roles["processors"]


def _counts(frame: pd.DataFrame, roles: Mapping[str, str], *wanted: str) -> list[np.ndarray | None]:
    """The column of each of these roles, or None where there is no numeric one."""
    columns = (frame.get(roles.get(role)) for role in wanted)
    return [column.to_numpy(dtype=float) if is_numeric_dtype(column) else None for column in columns]


def _stem(name: str) -> str:
    return "".join(word for word in words(name) if word not in _COUNT_WORDS)
