# docker compose up                              one server on SQLite, at 127.0.0.1:8000
# docker compose --profile replicas up balancer  two replicas on Valkey, at 127.0.0.1:8080

x-environment: &environment
  OPSERVE_API_KEYS: ${OPSERVE_API_KEYS:-}
  # Safe only while the ports below are published on loopback.
  OPSERVE_NO_AUTH: "true"

x-server: &server
  build: .
  restart: unless-stopped
  stop_grace_period: 70s

x-replica: &replica
  <<: *server
  profiles: [replicas]
  environment:
    <<: *environment
    OPSERVE_STORE: redis://valkey:6379
  depends_on:
    valkey:
      condition: service_healthy

services:
  opserve:
    <<: *server
    environment: *environment
    ports: ["127.0.0.1:8000:8000"]
    volumes: [data:/data]

  replica-1: *replica
  replica-2: *replica

  valkey:
    image: valkey/valkey:8
    profiles: [replicas]
    restart: unless-stopped
    command: [valkey-server, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction]
    volumes: [valkey:/data]
    healthcheck:
      test: [CMD-SHELL, valkey-cli ping | grep -q PONG]
      interval: 2s
      retries: 60

  balancer:
    image: nginx:stable-alpine
    profiles: [replicas]
    restart: unless-stopped
    ports: ["127.0.0.1:8080:8080"]
    configs:
      - source: balancer
        target: /etc/nginx/conf.d/default.conf
    depends_on:
      replica-1:
        condition: service_healthy
      replica-2:
        condition: service_healthy

configs:
  balancer:
    content: |
      upstream replicas {
        least_conn;
        server replica-1:8000;
        server replica-2:8000;
        keepalive 64;
      }
      client_max_body_size 0;
      # A stopped container may not answer at all.
      proxy_connect_timeout 5s;
      proxy_http_version 1.1;
      proxy_request_buffering off;
      proxy_set_header Connection "";
      proxy_set_header Host $$http_host;
      proxy_set_header X-Original-Method $$request_method;

      # When a reply is lost, nginx sends a PUT or DELETE again. A POST goes to another replica only if none of it
      # was sent. So PUT and DELETE travel as POST to the second server below, which gives them their method back.
      server {
        listen 8080;
        location / {
          error_page 418 = @as_post;
          if ($$request_method ~ ^(PUT|DELETE)$$) {
            return 418;
          }
          proxy_pass http://replicas;
        }
        location @as_post {
          proxy_method POST;
          proxy_pass http://127.0.0.1:8081;
        }
      }
      server {
        listen 127.0.0.1:8081;
        location / {
          proxy_method $$http_x_original_method;
          proxy_pass http://replicas;
        }
      }

volumes:
  data:
  valkey:
