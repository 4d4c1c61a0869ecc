echo "$1 $2" >> calls
echo '{"comp_time": 1.5, "comm_time": 0.25, "residual": -1e-09, "status": "converged"}'
