# schedd and schedctl in one image. Build it from the top of the checkout:
#   docker build -f deploy/Dockerfile -t schedd .
FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release -p sched-server -p schedctl

FROM debian:bookworm-slim
# The certificates are for alerts and http jobs.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 7400 --create-home --home-dir /var/lib/schedd schedd \
    && useradd --uid 7401 --create-home --home-dir /var/lib/schedd-jobs schedd-jobs
COPY --from=build /source/target/release/schedd /source/target/release/schedctl /usr/local/bin/
USER schedd
EXPOSE 7400
CMD ["schedd", "run", "/var/lib/schedd/node"]
