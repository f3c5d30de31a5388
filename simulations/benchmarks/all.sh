#!/usr/bin/env bash
# Measures every figure of docs/benchmarks.md, with a log for each in out/benchmarks. Names select some: all.sh kbp-cost
set -uo pipefail
cd "$(dirname "$0")/../.."
data="${RTFED_TEST_DATA:?must name the public data sets}"
out=out/benchmarks scripts=simulations/benchmarks kbp=out/benchmarks/OPENKBP
wanted=" $* " failed=0
export PATH="$PWD/.venv/bin:$PATH" OMP_NUM_THREADS=1
mkdir -p $out

run() {
    name=$1
    shift
    [[ "$wanted" == "  " || "$wanted" == *" $name "* ]] || return 0
    echo "== $name: $*"
    { time "$@"; } 2>&1 | tee "$out/$name.log" || failed=1
}

test -d $kbp || python "$data/openkbp/unpack.py" $kbp
for set in nelms eclipse-breast; do tar -xf "$data/dicom/$set.tar.xz" -C $out; done

run kbp-accuracy python $scripts/kbp_accuracy.py $kbp --plot docs/gain.svg
run kbp-paper python $scripts/kbp_accuracy.py $kbp paper --cells 3x10,4x49
run kbp-cost python $scripts/kbp_cost.py $kbp
run kbp-models rtfed simulate kbp --data $kbp/train-pats --test-data $kbp/validation-pats --out $out/kbp
run planning python $scripts/planning_advice.py $kbp/validation-pats $kbp/train-pats $out/kbp/models/{pooled,private}.rtfed
run predict-cost python $scripts/predict_cost.py $out/kbp/model.rtfed $kbp/train-pats/pt_50
run receiver python $scripts/receiver_time.py $out/kbp/model.rtfed $kbp/train-pats
for part in accuracy phantoms; do run region-$part python $scripts/region_$part.py; done
run criteria rtfed dvh $kbp/validation-pats --protocol openkbp --csv $out/criteria.csv
run compliance python $scripts/compliance_intervals.py
run likely-met python $scripts/likely_met.py $out/kbp/models/private.rtfed $kbp/validation-pats
run engine python $scripts/engine.py "$data" $kbp/train-pats/pt_1
run dose python $scripts/dose_accuracy.py $kbp $out/dose arms voxel views water sizes verdicts skewed
run receiver-dose python $scripts/receiver_time.py $out/dose/models/federated.rtfed $kbp/train-pats
run plans python $scripts/plans.py $kbp "$data/planning" mimic tg119 protocol model=$out/dose/models/federated.rtfed
test -z "${PYRADPLAN_PYTHON:-}" || run plan-speed python $scripts/plan_speed.py $kbp/train-pats/pt_1 "$PYRADPLAN_PYTHON"
run fluence-arms rtfed simulate fluence --data $kbp/train-pats --test-data $kbp/validation-pats --sites 4 --out $out/fluence
run fluence python $scripts/fluence.py $kbp plans=$out/fluence/model.rtfed few styles
run fluence-paper python $scripts/fluence_paper.py
run planner-bot python $scripts/planner_bot.py $kbp $out/planner-bot arms sizes clinic rivals
for study in plan-review simulations/studies/plan-review-forecast.toml; do
    run "$(basename $study .toml)" python $scripts/task_sizes.py arms $study 3x10,3x50 $kbp
done
run plan-review-verdicts python $scripts/task_sizes.py forecast plan-review 5x10,3x25,5x30 $kbp --seed 100
run plan-forecast-verdicts python $scripts/task_sizes.py forecast simulations/studies/plan-review-forecast.toml 5x15,3x55 $kbp --seed 100
run adaptation-verdicts python $scripts/adaptation_forecast.py 3x12,4x50,4x100,6x100,4x200,8x150,4x400 500
run adaptation-five-draws python $scripts/task_sizes.py forecast adaptation 3x12,4x50,4x100,6x100,4x200,8x150,4x400 --seed 100
for task in pneumonitis adaptation; do
    run $task-sizes python $scripts/task_sizes.py arms $task 4x10,4x50,4x200
done
run pneumonitis-verdicts python $scripts/task_sizes.py forecast pneumonitis 4x20,4x100
for part in "reported 100" sizes forecast; do run "tables-${part% *}" python $scripts/small_tables.py "$data" $part; done
for part in gbsg2 odds hazards lkb; do run intervals-$part python $scripts/intervals.py $part; done
for part in figures pooled forecast; do run validation-$part python $scripts/validation.py $part; done
for part in validation fit; do run times-$part python $scripts/times.py $part; done
run patients python $scripts/patients.py 200
for part in "glioma 2" "gbm 1" "learners 1" "coverage 200"; do
    run "outcomes-${part% *}" python $scripts/outcomes.py "$data" $part
done
run pneumonitis rtfed simulate pneumonitis --arms pooled --out $out/pneumonitis
run pneumonitis-shuffled python $scripts/pneumonitis_accuracy.py
run pneumonitis-full-size python $scripts/pneumonitis_full_size.py
run adaptation rtfed simulate adaptation --out $out/adaptation
for part in "policies 5" "selection 10" "gan 3"; do
    run "adaptation-${part% *}" python $scripts/adaptation_value.py $part
done
run dvh-accuracy python $scripts/dvh_accuracy.py $out/nelms $out/eclipse-breast
run dvh-speed python $scripts/dvh_speed.py $out/eclipse-breast
run dvh-scaling python $scripts/dvh_scaling.py
run zip-limits python $scripts/zip_limits.py
run names pytest -qs tests/anatomy/test_names.py
run tables python $scripts/tables.py "$data"/outcomes/{radcure/*.xlsx,head-neck-4-centres/*.xlsx,tcga-glioma/cohort.csv}
run table-limits python $scripts/table_limits.py
run training-speed python $scripts/training_speed.py
run network-round python $scripts/network_round.py
for case in kills outage sites; do run network-$case python $scripts/network_faults.py $kbp/train-pats $case; done
run network-tasks python $scripts/network_tasks.py
run kills python $scripts/kills.py 1000
run review-time python $scripts/review_time.py
for party in site coordinator; do run console-$party python $scripts/console_$party.py; done
run scale python $scripts/scale.py
for task in kbp dose fluence planner-bot plan-review describe outcome survival pneumonitis adaptation; do
    run audit-$task rtfed audit $task --trials 100 --patients 100
done
exit $failed
