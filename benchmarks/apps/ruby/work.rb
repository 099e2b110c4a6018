# The same work as work.py, for this pool and for the Ruby pool.

require "resque"

Resque.redis = ENV["REDIS_URL"]
Resque.before_first_fork { File.write(ENV["READY"], ".", mode: "a") }
DONE = File.open(ENV["DONE"], "a")

module Tiny
  def self.perform(_text = "", seconds = 0)
    sleep(seconds) if seconds > 0
    DONE.syswrite(".")
  end
end

module Stamp
  def self.perform
    DONE.syswrite([Process.clock_gettime(Process::CLOCK_MONOTONIC)].pack("d"))
  end
end
