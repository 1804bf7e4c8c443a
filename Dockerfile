FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked -p metafront -p metafront-load

FROM debian:bookworm-slim
# MIT's GSSAPI library is loaded when Kerberos is configured, so no linker asks for it.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libgssapi-krb5-2 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin metafront
COPY --from=build /source/target/release/metafront /source/target/release/metafront-load /usr/local/bin/
COPY LICENSE /usr/share/doc/metafront/
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
ENV METAFRONT_LISTEN=0.0.0.0:9083 METAFRONT_ADMIN=0.0.0.0:9084
EXPOSE 9083 9084
ENTRYPOINT ["metafront"]
CMD ["serve"]
