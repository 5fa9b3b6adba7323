# The three brokers of the top directory's file, with an object store:
#
#   docker compose -f deploy/tiering/docker-compose.yml up --wait
#   klamm topic create events --set remote.storage.enable=true --set local.retention.ms=60000
#
# This store is for trying things out. A bucket that is to be a backup belongs on other machines.
name: klamm-tiering

x-bucket: &bucket
  KLAMM_REMOTE_LOG_STORAGE_SYSTEM_ENABLE: "true"
  KLAMM_REMOTE_S3_ENDPOINT: http://store:9000
  KLAMM_REMOTE_S3_BUCKET: klamm
  KLAMM_REMOTE_S3_ACCESS_KEY: klamm
  KLAMM_REMOTE_S3_SECRET_KEY: ${STORE_SECRET:-for-local-use-only}

services:
  store:
    image: minio/minio:RELEASE.2025-01-20T14-49-07Z
    restart: unless-stopped
    # A directory at the top of the drive is a bucket.
    entrypoint: [sh, -c, "mkdir -p /data/klamm && exec minio server --quiet /data"]
    environment:
      MINIO_ROOT_USER: klamm
      MINIO_ROOT_PASSWORD: ${STORE_SECRET:-for-local-use-only}
      MINIO_UPDATE: "off"
      MINIO_BROWSER: "off"
    volumes: ["store:/data"]

  klamm-1:
    extends: {file: ../../docker-compose.yml, service: klamm-1}
    environment: *bucket
    depends_on: [store]

  klamm-2:
    extends: {file: ../../docker-compose.yml, service: klamm-2}
    environment: *bucket
    depends_on: [store]

  klamm-3:
    extends: {file: ../../docker-compose.yml, service: klamm-3}
    environment: *bucket
    depends_on: [store]

volumes:
  store:
  klamm-1:
  klamm-2:
  klamm-3:
