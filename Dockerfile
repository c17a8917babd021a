FROM rust:1.95-bookworm AS build
COPY . /src
RUN cargo install --locked --path /src/crates/steadfast-cli --root /out

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 65532 -g 65532 /data
COPY --from=build /out/bin/steadfast /usr/local/bin/
USER 65532:65532
# The config file is read from here, and a SQLite store is made beside it.
WORKDIR /data
ENTRYPOINT ["steadfast"]
CMD ["run"]
