# Built from the repository's root:  docker build -f examples/deploy/Dockerfile -t demo-consumer .
# For your own application, put the name of its consumer binary in place of `demo`.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked -p demo --features huey-rs/redis

FROM debian:bookworm-slim
# The root certificates, for rediss:// and for Postgres with sslmode=verify-full.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/demo /usr/local/bin/consumer
USER 65534:65534
ENV HUEY_LOG_FORMAT=json
# The exec form, so that signals reach it. It needs no init beside it.
ENTRYPOINT ["consumer"]
CMD ["run"]
