"""Which column is the processor count, the message size and so on."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from mlperf_predict.errors import UserError, did_you_mean
from mlperf_predict.table.names import words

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
}
_COUNT_WORDS = {"number", "num", "no", "nr", "nb", "n", "of", "count", "total", "mpi"}


def guess_roles(columns: Iterable[str], given: Mapping[str, str | None] | None = None) -> dict[str, str]:
    """The column of each role that has one. `given` overrides the guess; None there means no column."""
    names = list(columns)
    given = given or {}
    for role, column in given.items():
        if role not in USUAL_NAMES:
            raise UserError(f"There is no role {role!r}. {did_you_mean(role, USUAL_NAMES)}")
        if column is not None and column not in names:
            raise UserError(
                f"The {role} role names {column!r}, which is no input. {did_you_mean(column, names)}"
            )
    free = {_stem(name): name for name in reversed(names) if name not in given.values()}
    roles = {}
    for role, usual in USUAL_NAMES.items():
        spellings = (prefix + name for name in usual.split() for prefix in ("", "n", "num"))
        guess = next((free[spelling] for spelling in spellings if spelling in free), None)
        if (column := given.get(role, guess)) is not None:
            roles[role] = column
    return roles


def cores(frame: pd.DataFrame, roles: Mapping[str, str]) -> np.ndarray:
    """The cores that each row's run occupies; ones where the table does not say."""

    def count(role: str) -> np.ndarray | None:
        column = roles.get(role)
        if column not in frame or not pd.api.types.is_numeric_dtype(frame[column]):
            return None
        return frame[column].to_numpy(dtype=float)

    processors, threads = count("processors"), count("threads")
    if processors is None:
        factors = [count("nodes"), count("ppn"), threads]
    elif _stem(roles["processors"]).endswith(("cores", "cpus")):
        factors = [processors]  # a count of cores already includes the threads
    else:
        factors = [processors, threads]
    return np.prod([np.ones(len(frame)), *(factor for factor in factors if factor is not None)], axis=0)


def _stem(name: str) -> str:
    return "".join(word for word in words(name) if word not in _COUNT_WORDS)
