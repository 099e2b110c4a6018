# Run `gem install resque` and `resque-pool` here, and then:
#   resque-pool enqueue mail SendMail a@example.com
mail: 2

settings:
  redis: embedded
