# The image of the pipeline's steps. From the repository's root:
#
#   docker build -f components/Dockerfile --build-arg VARIANT=cuda -t seqrank-pipeline:0.1.0-cuda .
#   docker build -f components/Dockerfile --build-arg PIP_EXTRA_INDEX_URL=<PyTorch's CPU index> \
#     -t seqrank-pipeline:0.1.0 .
#
# The base needs Python 3.14, with venv. PyTorch's CUDA wheels bring their own libraries.
ARG BASE_IMAGE=python:3.14-slim-trixie

# A stage of its own, so that the dependencies are installed again only when they change.
FROM ${BASE_IMAGE} AS requirements
# Add "spark" for `engine.name: spark`, which also needs Java 17 in the base.
ARG EXTRAS="train gcs azure sql"
COPY pyproject.toml constraints.txt /project/
RUN mkdir /requirements && grep -v '^#' /project/constraints.txt > /requirements/constraints.txt \
    && python3 -c "import sys, tomllib; p = tomllib.load(open('/project/pyproject.toml', 'rb'))['project']; \
extras = [each for name in sys.argv[1:] for each in p['optional-dependencies'][name]]; \
print(*p['dependencies'], *extras, 'kubernetes', 'setuptools', sep='\n')" \
    $EXTRAS > /requirements/requirements.txt

FROM ${BASE_IMAGE}
ARG VARIANT=cpu
ARG PIP_INDEX_URL
ARG PIP_EXTRA_INDEX_URL
ARG PIP_FIND_LINKS
ARG PIP_CERT
ENV PATH=/opt/seqrank/bin:$PATH
COPY --from=requirements /requirements /requirements
RUN python3 -m venv /opt/seqrank \
    && pip install --no-cache-dir --upgrade -r /requirements/requirements.txt -c /requirements/constraints.txt \
    && python -c "import sys, torch; found = 'cuda' if torch.version.cuda else 'cpu'; \
sys.exit(found != sys.argv[1] and f'VARIANT is {sys.argv[1]}, but pip found the {found} build of PyTorch.')" \
    "$VARIANT" \
    && useradd --uid 10001 --no-create-home --home-dir /tmp seqrank \
    # Where KFP's launcher puts artifacts.
    && install -d -o 10001 -g 0 -m 775 /minio /s3 /gcs

COPY . /source
RUN pip install --no-cache-dir --no-deps --no-build-isolation /source && rm -r /source

# Everything that a step writes is under /tmp. Some clusters mount the GPU driver in /usr/local/nvidia.
ENV HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba PYTHONUNBUFFERED=1 LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 10001
WORKDIR /tmp
ENTRYPOINT ["seqrank"]
