# The image of the ranking service. It holds no model: a replica loads the champion from the registry.
# From the repository's root:
#
#   docker build -f serving/Dockerfile -t seqrank-serving:0.1.0 .
#
# The base needs Python 3.14, with venv.
ARG BASE_IMAGE=python:3.14-slim-trixie

# A stage of its own, so that the dependencies are installed again only when they change.
FROM ${BASE_IMAGE} AS requirements
COPY pyproject.toml constraints.txt /project/
RUN mkdir /requirements && grep -v '^#' /project/constraints.txt > /requirements/constraints.txt \
    && python3 -c "import tomllib; p = tomllib.load(open('/project/pyproject.toml', 'rb'))['project']; \
print(*p['dependencies'], 'setuptools', sep='\n')" > /requirements/requirements.txt

FROM ${BASE_IMAGE}
ARG PIP_INDEX_URL
ARG PIP_EXTRA_INDEX_URL
ARG PIP_FIND_LINKS
ARG PIP_CERT
ENV PATH=/opt/seqrank/bin:$PATH
COPY --from=requirements /requirements /requirements
RUN python3 -m venv /opt/seqrank \
    && pip install --no-cache-dir --upgrade -r /requirements/requirements.txt -c /requirements/constraints.txt \
    && useradd --uid 10001 --no-create-home --home-dir /tmp seqrank

COPY . /source
RUN pip install --no-cache-dir --no-deps --no-build-isolation /source && rm -r /source

# Everything that the service writes is under /tmp, so the rest can be read-only.
ENV HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba PYTHONUNBUFFERED=1
USER 10001
WORKDIR /tmp
EXPOSE 3000
ENTRYPOINT ["seqrank"]
CMD ["serve", "--host", "0.0.0.0", "--port", "3000"]
