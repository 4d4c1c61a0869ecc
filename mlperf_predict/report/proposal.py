"""The table and the plot of `scaling`, for a proposal."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from mlperf_predict.atomic import write_atomically
from mlperf_predict.messages import format_cell, say
from mlperf_predict.questions.advise.options import Options
from mlperf_predict.report.advice import describe, figures
from mlperf_predict.report.prediction import side_by_side
from mlperf_predict.report.tables import as_latex, as_markdown, code
from mlperf_predict.report.wording import HOURS, with_unit

_HEADINGS = {
    "wall_time": "whole job (s)",
    "ideal_speedup": "ideal speed-up",
    "speedup": "speed-up",
    "slurm_time": "wall-time to request",
    "slurm_mem": "memory per node",
    "slurm_mem_per_cpu": "memory per CPU",
} | HOURS


def scaling_table(options: Options, plot: str | None) -> pd.DataFrame:
    """`attrs` holds it as `markdown` and as `latex` too."""
    if plot:
        from mlperf_predict.report.figures.along_inputs import proposal_plot  # Matplotlib loads slowly

        path = Path(plot).expanduser()
        write_atomically(path, proposal_plot(options, _caption(options), path.suffix[1:]))
        say(f"Saved the plot as {plot}.")
    found, rows = figures(options), options.at_each_count
    if "efficiency" in found:
        gains = {"speedup": options.efficiency * options.ratio, "ideal_speedup": options.ratio}
        found = options.target.assign(**gains, efficiency=found.pop("efficiency")).assign(**found)
    inputs, found = options.points[options.problem.choices].iloc[rows], found.iloc[rows]
    table = side_by_side(pd.DataFrame(), inputs, found)
    attrs, run = describe(options, found), options.problem.application.run
    if "efficiency" in found:
        found["efficiency"] = found["efficiency"].map("{:.1%}".format, na_action="ignore")
    headings = _HEADINGS | {name: with_unit(run, name) for name in options.target}
    readable = pd.concat([inputs, found.rename(columns=headings)], axis="columns")
    markdown = f"{as_markdown(readable)}\n{_caption(options, code)}\n"
    table.attrs = attrs | {"markdown": markdown, "latex": as_latex(readable, _caption(options))}
    return table


def _caption(options: Options, quote: Callable[[str], str] = str) -> str:
    """What a reader needs, since the table and the plot travel without the command."""
    problem, points, design = options.problem, options.points, options.problem.design
    held = {name: points[name].iloc[0] for name in points if points[name].nunique() == 1}
    held |= {design.roles.get("steps", "steps"): problem.steps} if problem.steps else {}
    setting = ", ".join(quote(f"{name} = {format_cell(value)}") for name, value in held.items())
    kind, source = problem.scaling and problem.scaling.kind, problem.application.run.provenance.kind
    text = (f"{kind.capitalize()} scaling" if kind else "Scaling") + (f" at {setting}." if held else ".")
    for name in design.proportional:
        if not points[name].isin(design.measured[name]).all():
            measured = quote(f"{name} = {format_cell(design[name].high)}")
            text += f" The {source} times are scaled from {measured}."
    return (
        f"{text} Speed-up, efficiency and cost come from the median of the {source} runs where there are "
        f"any, or else from the prediction, which has a {100 * problem.settings.level:g}% interval."
    )
