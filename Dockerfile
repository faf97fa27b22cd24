# An image that counts and reports. It cannot train: see docs/install.md.
# BASE is any Debian image with Python 3.11 to 3.13 and its venv module.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /source
COPY setup.cfg constraints.txt ./
RUN python3 -m venv /opt/lizardseg \
    && python3 -c "import configparser; c = configparser.ConfigParser(); c.read('setup.cfg'); \
print(c['options']['install_requires'], c['options.extras_require']['cluster'])" \
    | grep -vE '^(huggingface_hub|keras|nncf|tensorflow|tf2onnx)\b' > counting.txt \
    && /opt/lizardseg/bin/pip install --no-cache-dir --constraint constraints.txt --requirement counting.txt
COPY pyproject.toml README.md ./
COPY lizardseg lizardseg
RUN /opt/lizardseg/bin/pip install --no-cache-dir --no-deps .

FROM ${BASE}
# rasterio's wheel needs the system's libexpat.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libexpat1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home lizardseg \
    && install --directory --owner lizardseg /data
COPY --from=build /opt/lizardseg /opt/lizardseg
ENV PATH=/opt/lizardseg/bin:$PATH
USER 1000
WORKDIR /data
# As process 1, Python would ignore the usual SIGTERM.
STOPSIGNAL SIGINT
ENTRYPOINT ["lizardseg"]
CMD ["--help"]
