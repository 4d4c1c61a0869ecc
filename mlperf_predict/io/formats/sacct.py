"""Slurm's accounting: `sacct -P`, `sacct -p`, and its default aligned table."""

import csv
import re
from collections import defaultdict
from contextlib import suppress
from datetime import datetime
from itertools import pairwise
from math import ceil, nan

import numpy as np

from mlperf_predict.errors import UserError
from mlperf_predict.io.cells import parse
from mlperf_predict.io.file_table import OUT_OF_MEMORY, OUTCOME, TIMED_OUT, Record, Records
from mlperf_predict.io.formats.tool import Output, Tool
from mlperf_predict.io.source import MAX_RECORDS, MAX_TEXT_BYTES, Source, check_size
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.names import match, vocabulary

_FIELDS = vocabulary(
    "jobid jobidraw jobname elapsed elapsedraw state exitcode ncpus alloccpus nnodes allocnodes ntasks "
    "alloctres partition account user submit start end timelimit cputime totalcpu maxrss nodelist reqmem "
    "cluster qos reqtres reqcpus reqnodes allocgres maxvmsize averss consumedenergy cputimeraw comment"
)
_HEADERLESS = re.compile(
    r"(?=\d[\w.+\[\]%,-]*\|)(?=.*\|(?:COMPLETED|FAILED|TIMEOUT|CANCELLED|RUNNING|OUT_OF_MEMORY|NODE_FAIL))"
)
_RULED = re.compile(r"(?m)^-{8,}+(?: -{8,}+)+ ?\n.*\d\d:\d\d:\d\d")
_SCRIPT_STEP = re.compile(r"\d\.(batch|extern)\b")
# Each count's fields, best first; those with "=" are keys inside AllocTRES.
_COUNTS = {
    "nodes": ("nnodes", "allocnodes", "node=", "reqnodes"),
    "cpus": ("ncpus", "alloccpus", "cpu=", "reqcpus"),
    "tasks": ("ntasks",),
    "gpus": ("gres/gpu=", "gpu="),
}
_LABELS = {"job_name": "jobname", "cluster": "cluster", "partition": "partition"}
# Slurm measures these on a job's steps, for the largest task of each.
_PEAKS = {name.casefold(): name for name in ("MaxRSS", "AveRSS", "MaxVMSize", "MaxDiskRead", "MaxDiskWrite")}
_UNITS = dict.fromkeys(_PEAKS.values(), "MiB") | {"consumedenergy": "J", "consumedenergyraw": "J"}
_INTERRUPTED = ("REQUEUED", "RQ", "PREEMPTED", "PR", "NODE_FAIL", "NF", "RESIZING", "RS")
_OUTCOMES = dict.fromkeys(("COMPLETED", "CD"), "") | dict.fromkeys(("TIMEOUT", "TO"), TIMED_OUT)
_OUTCOMES |= dict.fromkeys(("OUT_OF_MEMORY", "OUT_OF_ME+", "OOM"), OUT_OF_MEMORY)
_SCRIPTS = ("batch", "extern")
_OF_JOBS = ("partition", "user", "timelimit")  # which are empty on the lines of steps
_TELL_STEPS = ("jobid", "jobidraw", "jobname", *_OF_JOBS)  # from jobs
_READ = {*_LABELS.values(), *_PEAKS, *(field for fields in _COUNTS.values() for field in fields)}


def _is_export(source: Source) -> bool:
    first = source.head[:5000].partition("\n")[0]
    has_steps = first[:1].isdigit() and "|" in first and _SCRIPT_STEP.search(source.head)
    return bool(_HEADERLESS.match(first) or has_steps or _header(source))


def _header(source: Source) -> tuple[int, list[str], str] | None:
    """The header's line, names and delimiter."""
    for line, text in enumerate(source.text[:20_000].split("\n")[:50], start=1):
        for delimiter in "|,;\t " if re.search(r"(?i)job|elapsed", text) else "":
            names = [_field_name(name) for name in _split(text, delimiter)]
            known, has_bars = _FIELDS.intersection(names), delimiter == "|"
            is_slurms = "elapsed" in known and known & {"ncpus", "alloccpus", "nnodes", "alloctres"}
            is_plain = has_bars or (delimiter == " " and _RULED.search(source.head[:20_000]))
            has_id = known & {"jobid", "jobidraw"} or (is_plain and ("jobname" in known or is_slurms))
            if len(known) > 1 and has_id:
                # A table of the user's own may well have a JobID and a State; it has few of the other fields.
                is_as_printed = has_bars and re.match(r"[^_]*(JobID|JobName|Elapsed\b)[^_]*$", text)
                if is_as_printed or len(known) >= 0.8 * len(names) or _SCRIPT_STEP.search(source.head):
                    return line, names, delimiter
    return None


def _split(text: str, delimiter: str) -> list[str]:
    # sacct never quotes, so a quotation mark in a job's name is text; a spreadsheet that saved it again does.
    if delimiter == " " or (delimiter == "|" and not text.startswith('"')):
        return text.split(delimiter.strip() or None)
    return next(csv.reader([text[:100_000]], delimiter=delimiter))


def _field_name(text: object) -> str:
    return re.sub(r"%.*|[\W_]", "", str(text)).casefold()


def _records(output: Output) -> Records:
    start, names, delimiter = _header(output.source) or (0, [], "|")
    if not (names := [*map(_field_name, output.settings.columns or names)]):
        raise UserError("sacct output without a header. Name its fields in order: data.columns=[JobID,...].")
    is_timed = {"elapsed", "elapsedraw"} & set(names) or {"start", "end"} <= set(names)
    if not is_timed and not match(output.settings.target, _UNITS):
        raise UserError("this sacct export has no Elapsed field. Export it again with Elapsed in --format.")
    check_size(output.source.text.count("\n") - start, len(names), MAX_RECORDS)
    spans: list[tuple[int, int]] = []
    for line, text in enumerate(output.source.text.split("\n")[start:], start=start + 1):
        fields = [field.strip() for field in [text[a:b] for a, b in spans] or _split(text, delimiter)]
        if delimiter == " " and re.fullmatch(r"-[- ]+", text):
            spans = [dashes.span() for dashes in re.finditer("-+", text)]
        elif len(fields) < 2 or not any(fields) or _field_name(fields[0]) == names[0]:
            continue  # other output, or the header of the next export
        elif len(fields) < len(names) - (names[-1] == "") or any(fields[len(names) :]):
            output.skip(line, f"{len(fields)} fields where {len(names)} are named")
        else:
            yield line, {name: field for name, field in zip(names, fields, strict=False) if name}


def _runs(output: Output) -> Records:
    records = list(_records(output))
    runs = _with_steps_added(records)
    jobs = [(line, run) for line, run in runs if run["record"] == "job"]
    if runs and not jobs:
        output.note("It holds steps alone. Export it again with the jobs' own lines, which count the nodes.")
    if records and "state" not in records[0][1]:
        output.note("The export has no State column, so timed-out and cancelled jobs may be among the rows.")
    are_alike = len(records) > 1 and records[0][1].keys().isdisjoint(_TELL_STEPS)
    if are_alike and not match("record", output.settings.where):
        raise UserError(
            "without JobID, steps look like jobs. If you exported with -X, set data.where.record=job. "
            "Otherwise export it again with JobID in --format."
        )
    if any(record.get("jobname", "").endswith("+") for _, record in records):
        output.note("sacct cut some job names short, so different ones may be pooled. Export with -P.")
    if peak := match(output.settings.target, _PEAKS.values()):
        if not any(record.get(peak.casefold()) for _, record in records):
            raise UserError(f"no row has a {peak}. Export it again with {peak} in --format, and without -X.")
        output.note(f"A job's {peak} is the largest of its steps', and that of one task, not of a node.")
        output.table.inputs = ["ppn"]  # since a node needs it once for each of its tasks
        _bound_memory([job for _, job in jobs if peak == "MaxRSS"])
    # A job's own line covers its steps, so only one kind of record is a measurement.
    if len(jobs) < len(runs) and not match("record", output.settings.where):
        output.note("Whole jobs are read. For the srun steps inside them, set data.where.record=step.")
        return jobs
    return runs


def _with_steps_added(records: list[tuple[int, Record]]) -> list[tuple[int, Record]]:
    """The jobs, each with what its steps and parts show, and the steps that srun started."""
    runs, latest, interrupted = [], dict[str, Record](), set()
    has_steps = any(record.get("jobname") in _SCRIPTS for _, record in records)
    for (line, record), (_, following) in pairwise([*records, (0, {})]):
        job_id = record.get("jobid", record.get("jobidraw", ""))
        key, part = re.findall(r"^([^.]*?)(?:\+(\d{1,9}))?(?:\.|$)", job_id)[0]  # of a heterogeneous job
        run = _run(record, _kind(job_id, record, following, has_steps))
        if run["record"] != "job":
            runs += [(line, run)] * (run["record"] == "step")
            _add_step(latest.get("+" if key.endswith("+") else key, {}), run)
        elif key in latest and int(part or 0):
            _add_part(latest[key], run)
        else:
            if key in interrupted or record.get("restarts", "0") not in ("", "0"):
                run[OUTCOME] = run[OUTCOME] or "the job is requeued, so it may have resumed from a checkpoint"
            if record.get("state", "").upper() in _INTERRUPTED and key and not key.endswith("+"):
                interrupted.add(key)
            runs.append((line, run))
            latest[key] = latest["+"] = run  # a step whose JobID was cut short belongs to the job above it
    return runs


def _kind(job_id: str, record: Record, following: Record, has_steps: bool) -> str:
    """`job`, `step` (of srun), or `script` for the steps that Slurm adds."""
    if "." in job_id:
        return "step" if job_id.partition(".")[2][:1].isdigit() else "script"
    if job_id and not (job_id.endswith("+") and has_steps):
        return "job"
    # The JobID is missing or cut short.
    if record.get("jobname") in _SCRIPTS:
        return "script"
    own = [record[field] for field in _OF_JOBS if field in record]
    if job_id and not own:
        raise UserError("sacct cut the JobIDs short, so steps look like jobs. Export it again with -P.")
    return "job" if not (has_steps or own) or any(own) or following.get("jobname") in _SCRIPTS else "step"


def _run(record: Record, kind: str) -> Record:
    resources = record.get("alloctres") or record.get("reqtres", "")
    generic = record.get("allocgres", "")  # before Slurm 20.11, as in gpu:2 or gpu:k80:2
    fields = record | dict(re.findall(r"([^,=]+=)([^,]*)", f"{generic.replace(':', '=')},{resources}"))
    run = {name: text for name, text in record.items() if name not in _READ}
    run |= {name: record[field] for name, field in _LABELS.items() if field in record}
    for name, sources in _COUNTS.items():
        counts = [_amount(fields[field]) for field in sources if field in fields]
        if counts := [count for count in counts if count >= 0]:
            run[name] = round(counts[0])
    for name in run.keys() & {"job_name", "comment"}:  # to which Snakemake and Nextflow add each job's sample
        run[name] = re.sub(r"^(rule_.+?)_wildcards_.*|^(nf-.+?)_\(.*", r"\1\2", run[name])
    if run.get("tasks") and run.get("nodes"):
        run["ppn"] = ceil(run["tasks"] / run["nodes"])
    if models := dict(re.findall(r"gpu:([^,=:]+)[=:](\d{1,9})", resources or generic)):
        run |= {"gpus": run.get("gpus", sum(map(int, models.values()))), "gpu_type": "+".join(sorted(models))}
    # A peak that was cut short is unknown, and then so is its job's.
    peaks = {name: record.get(field, "") for field, name in _PEAKS.items()}
    run |= {name: _amount(text) / 2**20 for name, text in peaks.items() if text not in ("", "0")}
    if "consumedenergy" in record:
        run["consumedenergy"] = _amount(record["consumedenergy"], base=1000)
    state, code = record.get("state", "COMPLETED").upper().partition(" ")[0], record.get("exitcode", "0:0")
    run[OUTCOME] = _OUTCOMES.get(state, f"the {kind} is {state or 'in no state'}")
    if "state" not in record and code != "0:0":
        run[OUTCOME] = f"the {kind} failed with exit code {code}"
    return run | {"record": kind, TIME: _elapsed(record)}


def _elapsed(record: Record) -> float:
    if text := record.get("elapsedraw") or record.get("elapsed"):
        return parse(text, ".")[0] if ":" in text or text.isdecimal() else nan
    with suppress(KeyError, TypeError, ValueError):
        start, end = (datetime.fromisoformat(record[field]) for field in ("start", "end"))
        return (end - start).total_seconds()
    return nan


def _amount(text: str, base: int = 1024) -> float:
    found = re.fullmatch(r"(\d{1,18}\.?\d*(?:[eE]\+?\d\d?)?)([KMGTP]?)", text)
    return float(found[1]) * base ** " KMGTP".index(found[2] or " ") if found else nan


def _add_step(job: Record, step: Record) -> None:
    """sacct prints tasks and peaks for steps alone. A script may go on after its srun has failed."""
    is_srun = step["record"] == "step"
    for name in step.keys() & {*_PEAKS.values(), "ppn", *["tasks"] * is_srun}:
        job[name] = np.maximum(job.get(name, 0), step[name])
    if step[OUTCOME] == OUT_OF_MEMORY and job.get(OUTCOME) != TIMED_OUT:
        job[OUTCOME] = OUT_OF_MEMORY
    elif is_srun and re.search("FAILED|TIMEOUT|exit code [1-9]", step[OUTCOME]):
        job[OUTCOME] = job.get(OUTCOME) or step[OUTCOME]


def _add_part(job: Record, part: Record) -> None:
    """The parts of a heterogeneous job run side by side."""
    job |= {name: job.get(name, 0) + part[name] for name in _COUNTS if name in part}
    if models := {run["gpu_type"] for run in (job, part) if "gpu_type" in run}:
        job["gpu_type"] = "+".join(sorted(models))
    job |= part | job | {TIME: np.fmax(job[TIME], part[TIME]), OUTCOME: job[OUTCOME] or part[OUTCOME]}


def _bound_memory(jobs: list[Record]) -> None:
    """A node that ran out of memory had a task with at least its equal share of the limit."""
    sizes = defaultdict(set)
    for job in jobs:
        sizes[job.get("job_name"), job.get("reqmem")].add(job.get("nodes"))
    for job in (job for job in jobs if job[OUTCOME] == OUT_OF_MEMORY):
        allocated = re.search(r"\bmem=([\d.]+[KMGT])()", job.get("alloctres") or job.get("reqtres") or "")
        if found := allocated or re.fullmatch(r"([\d.]+[KMGT])([nc]?)", job.get("reqmem", "")):
            nodes = job.get("nodes") or 1
            cpus = (job.get("cpus") or nodes) / nodes
            # Since Slurm 21.08 ReqMem is the whole job's. One that does not rise with the nodes is per node.
            is_per_node = not allocated and len(sizes[job.get("job_name"), job.get("reqmem")]) > 1
            share = {"n": 1, "c": cpus, "": 1 if is_per_node else 1 / nodes}[found[2]]
            limit = _amount(found[1]) / 2**20 * share / (job.get("ppn") or cpus)
            job["MaxRSS"] = np.fmax(job.get("MaxRSS", 0), limit)


SACCT = Tool(
    "sacct",
    {_is_export: _runs},
    "job_name cluster partition nodes cpus tasks gpus gpu_type*",
    labels="job_name cluster partition gpu_type record comment",
    units=_UNITS,
    absent={"gpus": 0.0, "tasks": 1.0, "ppn": 1.0},  # a script without srun is one task
    memory="MaxRSS",
    most_bytes=MAX_TEXT_BYTES,
)
