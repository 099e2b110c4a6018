require "sidekiq"

Redis.silence_deprecations = true # or each fetch would print a warning
Sidekiq.logger.level = Logger::ERROR
DONE = File.open(ENV["DONE"], "a")

class Tiny
  include Sidekiq::Worker

  def perform(_text = "", seconds = 0)
    sleep(seconds) if seconds > 0
    DONE.syswrite(".")
  end
end
