# metafront in front of Hive 4 and PostgreSQL, for a trial on one machine. See docs/deployment.md.
name: metafront

services:
  metafront:
    build: ..
    environment:
      METAFRONT_UPSTREAM: thrift://metastore:9083
      METAFRONT_ADMIN_TOKEN: ${METAFRONT_ADMIN_TOKEN:?set it to a secret for the status page}
      METAFRONT_CACHE_SIZE: 512MiB
    ports:
      - 127.0.0.1:9083:9083
      - 127.0.0.1:9084:9084
    read_only: true
    cap_drop: [ALL]
    # The proxy drains calls in flight for up to 25 s.
    stop_grace_period: 30s
    depends_on: [metastore]

  metastore:
    build:
      # Adds PostgreSQL's driver, and the listener that writes the notification log.
      dockerfile_inline: |
        FROM maven:3.10-eclipse-temurin-25 AS jars
        RUN for jar in org.postgresql:postgresql:42.7.15 \
                org.apache.hive.hcatalog:hive-hcatalog-server-extensions:4.2.0; do \
              mvn --batch-mode dependency:copy -Dartifact=$$jar -DoutputDirectory=/jars || exit; \
            done
        FROM apache/hive:4.2.0
        COPY --from=jars /jars/ /opt/hive/lib/
    environment:
      SERVICE_NAME: metastore
      DB_DRIVER: postgres
      # Any user may read the log. In production, allow only the proxy: see docs/consistency.md.
      SERVICE_OPTS: >-
        -Djavax.jdo.option.ConnectionDriverName=org.postgresql.Driver
        -Djavax.jdo.option.ConnectionURL=jdbc:postgresql://postgres:5432/metastore
        -Djavax.jdo.option.ConnectionUserName=hive
        -Djavax.jdo.option.ConnectionPassword=hive
        -Dmetastore.transactional.event.listeners=org.apache.hive.hcatalog.listener.DbNotificationListener
        -Dmetastore.event.db.notification.api.auth=false
    volumes:
      - warehouse:/opt/hive/data/warehouse
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:17
    environment:
      POSTGRES_DB: metastore
      POSTGRES_USER: hive
      POSTGRES_PASSWORD: hive
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Uses TCP, because the temporary server that initializes the database does not listen on it.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=hive, --dbname=metastore]
      interval: 2s
      retries: 30

volumes:
  database:
  warehouse:
