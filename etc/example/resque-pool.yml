mail: 2
"reports,mail": 1

settings:
  app: shop
  redis: embedded
  job_timeout: 1m
  limits:
    mail: {rate: 100/m}

production:
  mail: 2..8
  settings: {preload: true}
