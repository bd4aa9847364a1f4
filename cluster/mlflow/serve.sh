#!/usr/bin/env bash
# An MLflow server on PostgreSQL and S3 that asks for a password. It needs `pip install '.[server]'`.
# PGPASSWORD and the AWS_* variables hold the other credentials, so that none is on a command line.
set -euo pipefail
: "${MLFLOW_BACKEND_STORE_URI:?such as postgresql+psycopg2://mlflow@HOST/mlflow}"
: "${MLFLOW_ARTIFACTS_DESTINATION:?such as s3://BUCKET/mlflow}"
: "${MLFLOW_AUTH_ADMIN_PASSWORD:?at least 12 characters, for the user admin}"

export MLFLOW_DISABLE_TELEMETRY=true MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
MLFLOW_FLASK_SERVER_SECRET_KEY="${MLFLOW_FLASK_SERVER_SECRET_KEY:-$(python -c 'import secrets; print(secrets.token_hex())')}"
MLFLOW_AUTH_CONFIG_PATH="$(mktemp)"
export MLFLOW_FLASK_SERVER_SECRET_KEY MLFLOW_AUTH_CONFIG_PATH
cat > "$MLFLOW_AUTH_CONFIG_PATH" <<END
[mlflow]
database_uri = ${MLFLOW_BACKEND_STORE_URI//%/%%}
default_permission = READ
admin_username = admin
auth_cache_ttl_seconds = 60
END
exec python -m mlflow server --app-name basic-auth \
  --host "${MLFLOW_HOST:-127.0.0.1}" --port "${MLFLOW_PORT:-5000}" --workers "${MLFLOW_WORKERS:-2}"
