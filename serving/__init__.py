"""The BentoML service that ranks items over HTTP.

In: a workspace with a champion and published features, and HTTP requests. Out: rankings, and the live rows
that it appends to the journal. Start with `service.py`. `in_process.py` gives the same answers without HTTP.

    api/         checks requests and answers them
    runtime/     a worker's state and background tasks
    deployment/  starts, smoke-tests and packages the service
    kubernetes/  its manifests, and rolling them out
"""
