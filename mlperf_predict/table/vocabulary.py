"""The words by which people name their columns."""


def vocabulary(text: str) -> frozenset[str]:
    return frozenset(text.split())


TIME_WORDS = vocabulary(
    "time times timing timings runtime runtimes walltime wallclock wtime exectime cputime realtime elapsed "
    "duration makespan tiempo tempo temps durée zeit laufzeit dauer tijd tid czas время 时间 "
    "tiempos tempos zeiten took"
)
LATENCY_WORDS = vocabulary("latency lat rtt")
TIMING_WORDS = TIME_WORDS | LATENCY_WORDS
AVERAGE_WORDS = vocabulary("mean avg average median")
LOSS_WORDS = vocabulary("slowdown overhead karp")
SPEEDUP_WORDS = LOSS_WORDS | vocabulary(
    "speedup speedups efficiency eff beschleunigung effizienz eficiencia aceleracion "
    "eficiência aceleración accélération efficacité ускорение эффективность 加速比 效率"
)
SPREAD_WORDS = vocabulary(
    "sd std stdev stddev stderr sem dev deviation variance var cv iqr mad ci err error spread"
)
STATISTIC_WORDS = AVERAGE_WORDS | SPREAD_WORDS
REPETITION_WORDS = vocabulary(
    "run rep repetition repeat replicate trial try attempt sample iter iteration measurement test exp "
    "experiment execution exec round r lauf messung wiederholung essai ejecución prueba"
)
REMARK_WORDS = vocabulary("note notes comment comments remark remarks description")
MOMENT_WORDS = vocabulary(
    "date datetime timestamp stamp start started starttime end ended endtime begin finish finished submit "
    "submitted created when"
)
