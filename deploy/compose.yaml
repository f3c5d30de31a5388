# A machine runs one of these: `docker compose up -d server` or `docker compose up -d client`.
name: rtfed

x-hardened: &hardened
  image: rtfed
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  server:
    <<: *hardened
    profiles: [server]
    command: [server, start, --bind, 0.0.0.0, --port, "8443"]
    restart: unless-stopped
    ports: ["${RTFED_PORT:-8443}:8443"]
    volumes: ["server:/state"]

  client:
    <<: *hardened
    profiles: [client]
    command: [client]
    restart: unless-stopped
    environment: [HTTPS_PROXY, NO_PROXY]
    volumes: ["site:/state"]

  # The site admin's commands, such as `docker compose run --rm admin client studies`. Only they see patient files.
  admin:
    <<: *hardened
    profiles: [admin]
    environment: [HTTPS_PROXY, NO_PROXY]
    volumes: ["site:/state", "${RTFED_DATA:-./data}:/data:ro"]

volumes:
  server:
  site:
