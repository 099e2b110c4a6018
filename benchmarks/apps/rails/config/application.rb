require "logger"
require "rails"
%w[active_record active_job action_controller action_mailer].each { |part| require "#{part}/railtie" }
require_relative "../../ruby/work"

# Resque 3's adapter expects this class, which older Rails lacks.
class ActiveJob::QueueAdapters::AbstractAdapter; end if ActiveJob::QueueAdapters

class Shop < Rails::Application
  config.load_defaults 6.1
  config.root = File.dirname(__dir__)
  # Also under rake, so that the Ruby pool's children load nothing either.
  config.eager_load = config.rake_eager_load = config.cache_classes = true
  config.log_level = :error
  config.secret_key_base = "unused"
  config.active_job.queue_adapter = :resque
end
