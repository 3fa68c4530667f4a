# PostgreSQL, nginx and Redis, on a root that debootstrap made. MIRROR is a flat, unsigned repository.
FROM scratch
ADD root.tar.gz /

ARG MIRROR
ARG DEBIAN_FRONTEND=noninteractive
RUN echo "deb [trusted=yes] $MIRROR ./" >/etc/apt/sources.list \
 && apt-get update \
 && apt-get install -y --no-install-recommends postgresql nginx redis-server curl \
 && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb

RUN <<END
set -e
service postgresql start
su postgres -c 'createdb tasks'
su postgres -c "psql tasks -c \"create table seeded as select 'at build time' as name\""
service postgresql stop
END

COPY --chown=www-data <<END /var/www/html/index.html
served
END
EXPOSE 80 5432 6379
