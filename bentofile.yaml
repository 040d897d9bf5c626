# `bentoml build` in this folder makes a Bento that serves SEQRANK_WORKDIR wherever seqrank is installed.
# For one that carries its own code, libraries and champion, run `seqrank bento`.
service: seqrank.serving.service:RankingService
include: [bentofile.yaml]
docker:
  python_version: "3.14"
python:
  lock_packages: false
