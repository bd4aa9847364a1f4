# serve.sh and its PostgreSQL. Set the variables marked `?`, then:
#   docker compose -f cluster/mlflow/compose.yaml up --build
name: graphter-mlflow
services:
  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${PGPASSWORD:?choose a password for the database}
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, mlflow]
      interval: 5s
  mlflow:
    build: {context: ../.., dockerfile: cluster/Dockerfile}
    command: [serve-mlflow]
    restart: unless-stopped
    depends_on:
      database: {condition: service_healthy}
    # Only this machine reaches it. For a cluster, put a TLS proxy in front, and give its address as MLFLOW_PUBLIC_URL.
    ports: ["127.0.0.1:5000:5000"]
    environment:
      MLFLOW_HOST: 0.0.0.0
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg2://mlflow@database/mlflow
      MLFLOW_ARTIFACTS_DESTINATION: ${MLFLOW_ARTIFACTS_DESTINATION:?such as s3://BUCKET/mlflow}
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_AUTH_ADMIN_PASSWORD:?at least 12 characters}
      MLFLOW_PUBLIC_URL:
      MLFLOW_SERVER_ALLOWED_HOSTS:
      PGPASSWORD:
      AWS_ACCESS_KEY_ID:
      AWS_SECRET_ACCESS_KEY:
      AWS_REGION:
      AWS_DEFAULT_REGION:
      AWS_ENDPOINT_URL:
volumes:
  database:
