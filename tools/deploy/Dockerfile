# The runtime alone. From the root of a checkout:
#     docker build -f tools/deploy/Dockerfile -t rlx .
FROM debian:12-slim AS build
RUN apt-get update && apt-get install -y --no-install-recommends \
    ca-certificates dpkg-dev file flatbuffers-compiler libc6-dev libcli11-dev libedit-dev \
    libboost1.81-dev libevent-dev libflatbuffers-dev libpcre2-dev libspdlog-dev libutf8proc-dev libxxhash-dev \
    libzstd-dev ninja-build nlohmann-json3-dev python3-venv
COPY --from=mambaorg/micromamba /bin/micromamba /usr/local/bin/
RUN micromamba create -y -p /opt/tools -c conda-forge gxx=16 cmake=4.4
ENV PATH=/opt/tools/bin:$PATH CC="gcc --sysroot=/" CXX="g++ --sysroot=/"
COPY . /source
RUN cmake -S /source -B /build -G Ninja -DRLX_COMPILER=OFF -DRLX_TESTS=OFF \
    && cmake --build /build && cpack --config /build/CPackConfig.cmake -G DEB -B /packages

FROM debian:12-slim
COPY --from=build /packages/*.deb /packages/
RUN apt-get update && apt-get install -y --no-install-recommends /packages/*.deb \
    && rm -r /packages /var/lib/apt/lists
# NVIDIA's container toolkit then mounts the driver, which is all of CUDA that rlx needs.
ENV NVIDIA_DRIVER_CAPABILITIES=compute
# The driver caches compiled PTX here. Mount a volume to keep it across containers.
ENV CUDA_CACHE_PATH=/var/cache/cuda
RUN install -d -o 65534 -g 65534 /var/cache/cuda
USER 65534:65534
EXPOSE 8080
ENTRYPOINT ["rlx"]
CMD ["serve", "/models/model.rlx", "--host", "0.0.0.0"]
