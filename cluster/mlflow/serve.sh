#!/usr/bin/env bash
# An MLflow server on PostgreSQL and S3 that asks for a password. It needs `pip install '.[server]'`.
# PGPASSWORD and the AWS_* variables hold the other credentials, so that none is on a command line.
set -euo pipefail
: "${MLFLOW_BACKEND_STORE_URI:?such as postgresql+psycopg2://mlflow@HOST/mlflow}"
: "${MLFLOW_ARTIFACTS_DESTINATION:?such as s3://BUCKET/mlflow}"
: "${MLFLOW_AUTH_ADMIN_PASSWORD:?at least 12 characters, for the user admin}"

export MLFLOW_DISABLE_TELEMETRY=true MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
if [[ -n "${AWS_REGION:-}" ]]; then export AWS_DEFAULT_REGION="$AWS_REGION"; fi # the only one that boto3 reads

# MLflow refuses requests to any name, and from any page, that it has not been told of. Behind a proxy or in a
# container, set MLFLOW_PUBLIC_URL to the address that browsers use.
if [[ "${MLFLOW_HOST:-127.0.0.1}" != 127.0.0.1 || -n "${MLFLOW_PUBLIC_URL:-}" ]]; then
  allowed="$(python - << 'END'
import os, socket, psutil
from urllib.parse import urlsplit
from mlflow.server.security_utils import get_default_allowed_hosts

addresses = (each.address for own in psutil.net_if_addrs().values() for each in own if each.family == socket.AF_INET)
host = os.environ.get("MLFLOW_HOST", "127.0.0.1")
names = {socket.gethostname(), host, *([] if host == "127.0.0.1" else [socket.getfqdn(), *addresses])} - {"0.0.0.0"}
urls = [f"http://{name}:{os.environ.get('MLFLOW_PORT', 5000)}" for name in names] + os.environ.get("MLFLOW_PUBLIC_URL", "").split()
print(",".join([*get_default_allowed_hosts(), *(urlsplit(url).netloc for url in urls)]), end=" ")
print(",".join("{0.scheme}://{0.netloc}".format(urlsplit(url)) for url in urls))
END
  )"
  export MLFLOW_SERVER_ALLOWED_HOSTS="${MLFLOW_SERVER_ALLOWED_HOSTS:-${allowed% *}}"
  export MLFLOW_SERVER_CORS_ALLOWED_ORIGINS="${MLFLOW_SERVER_CORS_ALLOWED_ORIGINS:-${allowed#* }}"
fi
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
