# Run `composer install` and `resque-pool` here, and then:
#   resque-pool enqueue mail SendMail '{"to": "a@example.com"}'
mail: 2

settings:
  app: jobs.php
  redis: embedded
