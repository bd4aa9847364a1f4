#!/usr/bin/env bash
# `graphter-sweep run` as the entry point of a RayJob. KubeRay builds a new cluster for a job that fails, which cannot
# cure bad input. So after that, the job stops itself, and ends as STOPPED with the error in its log.
python -m sweeps run "$@"
status=$?
if ((status == 2)); then
  job="$(python -c 'import json, os; print(json.loads(os.environ["RAY_JOB_CONFIG_JSON_ENV_VAR"])["metadata"]["job_submission_id"])')"
  ray job stop "$job"
fi
exit "$status"
