command: sh solve.sh {size} {solver}
space: {size: [1e-5, 200], solver: [cg, -lu]}
derived: {cells: size * 2}
probes:
  speed: {command: [echo, '{"speed": 2.5}']}
warmup: 0
repetitions: 2
timeout: 30
