# docs/sharing.md has the commands to build and run this image.

FROM python:3.15-slim AS build
# Set it to PyTorch's index of CPU builds to leave out the CUDA libraries.
ARG PIP_EXTRA_INDEX_URL
WORKDIR /source
COPY requirements.txt ./
RUN python -m venv /opt/scan && /opt/scan/bin/pip install --no-cache-dir --requirement requirements.txt
COPY . ./
RUN /opt/scan/bin/pip install --no-cache-dir --no-deps .

FROM python:3.15-slim
COPY --from=build /opt/scan /opt/scan
ENV PATH=/opt/scan/bin:$PATH
RUN useradd --create-home --user-group --uid 1000 scan && install --directory --owner scan --group scan --mode 700 /data

# The library, its accounts, trained models and the downloaded encoder all live in the volume.
ENV SCAN_HOME=/data/scan SCAN_CACHE=/data/cache HF_HOME=/data/huggingface PYTHONUNBUFFERED=1
VOLUME /data
WORKDIR /data
USER scan
EXPOSE 7860

# The first start downloads the encoder. http.client, unlike urllib, ignores HTTP_PROXY.
HEALTHCHECK --start-period=20m --start-interval=5s --interval=30s --timeout=10s \
    CMD ["python", "-c", "import http.client; c = http.client.HTTPConnection('127.0.0.1', 7860); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]

ENTRYPOINT ["scan", "serve", "--host", "0.0.0.0", "--port", "7860", "--no-browser"]
