#!/usr/bin/env bash
# The stages of `make gpu-report`. Usage: gpu_report.sh PYTHON FOLDER STAGE...
# Each writes to FOLDER as it goes, and runs even if an earlier one failed.
set -uo pipefail
python=$1 folder=$2
shift 2
export PYTHONUNBUFFERED=1 PYTHONPATH=$PWD:$PWD/build/report${PYTHONPATH:+:$PYTHONPATH}
cores=$(env -u OMP_NUM_THREADS nproc)
jobs=$((cores < 16 ? cores : 16))  # each process takes about a gigabyte of the GPU

# pytest installs the simulator for itself.
on_gpu=(env)
if [ -n "${SIMULATED:-}" ]; then
    on_gpu+=("PYTHONPATH=$PWD/tests/gpusim/startup:$PWD/tests:$PYTHONPATH")
fi

for stage in "$@"; do
    if ! [[ $stage =~ ^(check|kernels|sweep|family|tests)$ ]]; then
        echo "The stages are check, kernels, sweep, family and tests, not $stage" >&2
        exit 2
    elif [ -e "$folder/$stage.txt" ]; then
        echo "$folder/$stage.txt exists already, and is not overwritten" >&2
        exit 2
    fi
done
# A failed compile still installs, so this insists on the kernels of both devices.
"${on_gpu[@]}" "$python" -c 'import cuinv, cupy, numpy
with cuinv.backend("kernel"):
    for library in numpy, cupy:
        cuinv.explain(library.empty((2, 2)))' || exit
mkdir -p "$folder" || exit

failed=()
trap 'kill -INT $!; wait; exit 130' INT TERM  # timeout leaves the terminal's process group
for stage in "$@"; do
    case $stage in
        check) run=("${on_gpu[@]}" OMP_NUM_THREADS=1 "$python" -m cuinv check --jobs "$jobs") ;;
        kernels) run=("${on_gpu[@]}" OMP_NUM_THREADS="$jobs" "$python" -m asv_benchmarks.kernels) ;;
        sweep) run=("${on_gpu[@]}" "$python" -m cuinv bench --full --op inv --json "$folder/sweep.json") ;;
        family) run=("${on_gpu[@]}" "$python" -m asv_benchmarks.on_gpu) ;;
        tests) run=(env OMP_NUM_THREADS=1 "$python" -m pytest -v -rfE --tb=short -n "$jobs"
                    --dist worksteal --max-worker-restart 40 -m 'gpu or gpu_torch') ;;
    esac
    SECONDS=0
    # After an interrupt, pytest still explains its failures.
    env --default-signal=INT timeout --signal INT --kill-after 20 "${LIMIT:-460}" "${run[@]}" \
        > "$folder/$stage.txt" 2>&1 &
    wait $! || failed+=("$stage")
    echo "$folder/$stage.txt, after $SECONDS s: $(tail -n 1 "$folder/$stage.txt")"
done
[ ${#failed[@]} = 0 ] || { echo "Failed or ran out of time: ${failed[*]}"; exit 1; }
