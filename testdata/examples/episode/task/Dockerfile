# Any base with Python and git will do.
ARG BASE=python:3.12
FROM $BASE
ENV PYTHONDONTWRITEBYTECODE=1
COPY --chown=1000:1000 *.py /testbed/
WORKDIR /testbed
USER 1000:1000
RUN python3 -c 'import dates'
