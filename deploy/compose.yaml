# dualview beside Frigate. Put a bundle in ./models/dv-bundle and Frigate's settings in
# ./frigate/config.yml, with `mqtt: {host: mqtt}`. Then: docker compose up --detach
services:
  dualview:
    build:
      context: ..
      dockerfile: deploy/Dockerfile.cpu  # or Dockerfile.cuda with `gpus: all`, or Dockerfile.jetson with `runtime: nvidia`
    restart: unless-stopped
    command: ["--frigate", "http://frigate:5000", "--mqtt", "mqtt://mqtt", "--keep", "kept"]
    ports:
      - "8080:8080"  # the token: docker compose exec dualview cat state/dualview/token
    volumes:
      - ./models:/models:ro  # the parent directory, so that a replaced bundle is seen
      - dualview:/data
    depends_on: [frigate, mqtt]

  frigate:
    image: ghcr.io/blakeblackshear/frigate:stable
    restart: unless-stopped
    shm_size: 512mb
    ports:
      - "8971:8971"  # port 5000 has no login, so it is not published
    volumes:
      - ./frigate:/config
      - frigate-media:/media/frigate

  mqtt:  # has no login, so it is not published
    image: eclipse-mosquitto:2
    restart: unless-stopped
    command: ["mosquitto", "-c", "/mosquitto-no-auth.conf"]

volumes:
  dualview:
  frigate-media:
