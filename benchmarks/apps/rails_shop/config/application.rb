require "logger"
require "rails"
%w[active_record active_job action_controller action_mailer].each { |part| require "#{part}/railtie" }

Resque.redis = ENV["REDIS_URL"] if defined?(Resque)
Sidekiq.logger.level = Logger::ERROR if defined?(Sidekiq)

class Shop < Rails::Application
  config.load_defaults Rails::VERSION::STRING.to_f
  config.root = File.dirname(__dir__)
  # Also under rake, so that the Ruby pool's children load nothing either.
  config.eager_load = config.rake_eager_load = config.cache_classes = true
  config.log_level = :error
  config.secret_key_base = "unused"
  config.active_job.queue_adapter = defined?(Resque) ? :resque : defined?(Sidekiq) ? :sidekiq : :inline
  config.action_mailer.delivery_method = :test
  config.action_mailer.default_url_options = { host: "example.com" }
end
