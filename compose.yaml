services:
  laya:
    build:
      context: .
      args:
        UID: ${MODELS_OWNER:-1000}
    ports:
      - "127.0.0.1:8000:8000"
    environment:
      LAYA_API_KEY: ${LAYA_API_KEY:?set it to the key that clients must send}
      LAYA_MODEL: ${LAYA_MODEL:-}
      LAYA_LOG: /data/decisions.db
    volumes:
      - data:/data
      - ${MODELS_FOLDER:-models}:/models:ro
    restart: unless-stopped
    stop_grace_period: 60s
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  data:
  models:
