# Three nodes with TLS and a worker, on one machine. See docs/operations.md.
name: schedd

x-node: &node
  image: schedd
  pull_policy: never
  restart: unless-stopped
  depends_on:
    init: {condition: service_completed_successfully}

services:
  # Founds the cluster at the first start, and gives each container only its own secrets.
  init:
    image: schedd
    pull_policy: never
    user: root
    network_mode: none
    volumes: [node1:/to/node1, node2:/to/node2, node3:/to/node3, worker:/to/worker, admin:/to/admin]
    command:
      - sh
      - -ec
      - |
        [ -e /to/admin/admin.toml ] && exit
        schedd init /tmp/cluster --node node1:7400 --node node2:7400 --node node3:7400 >/dev/null
        cd /tmp/cluster
        chown -R schedd: node1 node2 node3 admin.toml /to/node1 /to/node2 /to/node3 /to/admin
        # With -T, a node's folder that is there already is never replaced.
        for node in node1 node2 node3; do mv -T $$node /to/$$node/node; done
        mv worker.toml /to/worker
        mv ca.pem admin.toml /to/admin
        sync -f /to/admin

  node1:
    <<: *node
    volumes: [node1:/var/lib/schedd]
    ports: ["127.0.0.1:7400:7400"]
  node2:
    <<: *node
    volumes: [node2:/var/lib/schedd]
  node3:
    <<: *node
    volumes: [node3:/var/lib/schedd]

  # It is root so that its commands can be another user, who cannot read its token.
  worker:
    <<: *node
    user: root
    init: true
    command: [schedctl, worker, run, --user, schedd-jobs]
    working_dir: /var/lib/schedd-jobs
    environment: {SCHED_CONFIG: /etc/schedd/worker.toml}
    volumes: [worker:/etc/schedd:ro]
    stop_grace_period: 60s
    # So that it stops first, while there is a cluster to take its last results.
    depends_on: [node1, node2, node3]

  # docker compose run --rm schedctl cluster status
  schedctl:
    image: schedd
    pull_policy: never
    profiles: [tools]
    entrypoint: [schedctl]
    command: [cluster, status]
    environment: {SCHED_CONFIG: /etc/schedd/admin.toml}
    volumes: [admin:/etc/schedd]

volumes:
  node1:
  node2:
  node3:
  worker:
  admin:
