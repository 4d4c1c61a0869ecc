"""The table of MPI calls, and the C wrappers that it gives for one MPI's header.

A pattern also stands for the call's non-blocking (`MPI_I...`), persistent (`..._init`) and large-count
(`..._c`) forms, whose first arguments are the same. The signatures come from the header, so the wrappers
fit whichever version of the standard it follows.
"""

import re

# A communication call, and the bytes that it hands over for sending, in C. {N} is argument N, from 0.
# Ranks below zero are MPI_PROC_NULL and MPI_ROOT, to and from which nothing is sent.
COMMUNICATION = {
    "[BSR]?send|Sendrecv(_replace)?|R?put|R?accumulate": "{3} < 0 ? 0 : size({1}, {2})",
    "Psend": "{4} < 0 ? 0 : {1} * size({2}, {3})",
    "[MP]?recv|R?get|Barrier|Wait(all|any|some)?": "0",
    "Start": "carry_over(1, &unstarted, {0})",
    "Startall": "carry_over({0}, unstarted, {1})",
    "Bcast": "is_root({3}, {4}) ? size({1}, {2}) : 0",
    "Scatter": "is_root({6}, {7}) ? receivers({7}) * size({1}, {2}) : 0",
    "Scatterv": "is_root({7}, {8}) ? SUM(receivers({8}), size({1}[i], {3})) : 0",
    "Gather": "{6} < 0 ? 0 : {0} == MPI_IN_PLACE ? size({4}, {5}) : size({1}, {2})",
    "Gatherv": "{7} < 0 ? 0 : {0} == MPI_IN_PLACE ? size({4}[{7}], {6}) : size({1}, {2})",
    "Allgather": "{0} == MPI_IN_PLACE ? size({4}, {5}) : size({1}, {2})",
    "Allgatherv": "{0} == MPI_IN_PLACE ? size({4}[rank_in({7})], {6}) : size({1}, {2})",
    "Alltoall": "receivers({6}) * ({0} == MPI_IN_PLACE ? size({4}, {5}) : size({1}, {2}))",
    "Alltoallv": "SUM(receivers({8}), {0} == MPI_IN_PLACE ? size({5}[i], {7}) : size({1}[i], {3}))",
    "Alltoallw": "SUM(receivers({8}), {0} == MPI_IN_PLACE ? size({5}[i], {7}[i]) : size({1}[i], {3}[i]))",
    "Reduce": "{5} < 0 ? 0 : size({2}, {3})",
    "Allreduce|Scan|Exscan": "size({2}, {3})",
    "Reduce_scatter": "SUM(ranks_in({5}), size({2}[i], {3}))",
    "Reduce_scatter_block": "ranks_in({5}) * size({2}, {3})",
    "Neighbor_allgatherv?": "size({1}, {2})",
    "Neighbor_alltoall": "neighbours({6}) * size({1}, {2})",
    "Neighbor_alltoallv": "SUM(neighbours({8}), size({1}[i], {3}))",
    "Neighbor_alltoallw": "SUM(neighbours({8}), size({1}[i], {3}[i]))",
    "R?get_accumulate": "{6} < 0 || {10} == MPI_NO_OP ? 0 : size({1}, {2})",
    "Fetch_and_op": "{3} < 0 || {5} == MPI_NO_OP ? 0 : size(1, {2})",
    "Compare_and_swap": "{4} < 0 ? 0 : size(2, {3})",
    "Win_(fence|post|start|complete|wait|(un)?lock(_all)?|flush(_local)?(_all)?)": "0",
}
# Ranks wait for one another in these too. They are not counted: how often a rank polls is chance, and the
# rest send nothing of the program's.
_POLLS = r"Test(all|any|some)?|Im?probe|Request_get_status\w*|Parrived|Win_test"
ONLY_TIMED = (
    rf"{_POLLS}|M?probe|Pready\w*|Buffer_detach"
    r"|Comm_(i?dup(_with_info)?|split\w*|create(_group|_from_group)?|free|spawn\w*|accept|connect|disconnect)"
    r"|Intercomm_\w+|Cart_(create|sub)|(Dist_)?graph_create\w*"
    r"|Win_(create(_dynamic)?|allocate\w*|free|sync)"
    r"|File_(open|close|sync|set_(view|size|info|atomicity)|preallocate|seek_shared|i?read\w*|i?write\w*)"
)
_BEFORE = {
    "MPI_Start": "MPI_Request unstarted = *{0}",
    "MPI_Startall": "MPI_Request unstarted[{0} + 1]; memcpy(unstarted, {1}, {0} * sizeof *{1})",
}
_PROTOTYPE = re.compile(r"\bint\s+(MPI_\w+)\s*\(([^()]*)\)")
_PARAMETER_NAME = re.compile(r"(\w+)\s*(?:\[\w*\]\s*)*(?:,|$)")


def wrappers(header: str) -> str:
    """The text of wrappers.h, from the preprocessed text of mpi.h."""
    kinds: dict[str, int] = {}
    lines = []
    for name, parameters in dict(_PROTOTYPE.findall(header)).items():
        kind = name.removesuffix("_c")
        if (after := _bookkeeping(kind)) is None:
            continue
        arguments = _PARAMETER_NAME.findall(parameters)
        statements = f"{_BEFORE.get(kind, '')}, {after}"
        number, is_poll = kinds.setdefault(kind, len(kinds)), bool(re.fullmatch(f"MPI_(?:{_POLLS})", kind))
        lines.append(
            f"WRAP({name}, {number}, {is_poll:d}, ({parameters}), ({', '.join(arguments)}), "
            f"{statements.format(*arguments, last=arguments[-1])})"
        )
    names = ", ".join(f'"{kind}"' for kind in kinds)
    declarations = [
        f"enum {{ KINDS = {len(kinds)} }};",
        f"static const char *const kind_names[KINDS] = {{{names}}};",
        "static _Atomic int64_t time_in[KINDS];",
    ]
    return "\n".join([*declarations, *lines, ""])


def _bookkeeping(kind: str) -> str | None:
    """What a wrapper does after its call, or None for a function that gets no wrapper."""
    for pattern, size in COMMUNICATION.items():
        if match := re.fullmatch(f"MPI_I?(?:{pattern})(?P<persistent>_init)?", kind, re.IGNORECASE):
            return f"entry(*{{last}})->bytes = {size}" if match["persistent"] else f"calls++; bytes += {size}"
    return "" if re.fullmatch(f"MPI_I?(?:{ONLY_TIMED})", kind, re.IGNORECASE) else None
