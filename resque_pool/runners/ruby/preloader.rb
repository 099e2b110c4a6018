# frozen_string_literal: true

module ResquePoolRunner
  # The process that loads the app, and forks a worker whenever the fetcher asks.
  class Preloader
    VERSION = 1

    def self.describe(error)
      return error.message if error.is_a?(Plugins::Refusal)

      frames = Array(error.backtrace).reject { |frame| frame.start_with?(__dir__) }.first(20)
      ["#{error.class}: #{error.message}", *frames].map { |line| Channel.text(line) }.join("\n")
    end

    def initialize(address)
      @channel = Channel.new(address)
      @config = @channel.receive
      @pid = Process.pid
      @workers = Hash.new { |all, queues| all[queues] = {} } # as the Ruby pool gives after_spawn
    end

    def run
      load_app
      while (request = @channel.receive)
        @channel.say(obey(request))
      end
      exit!(0) # the app's at_exit code would close what the workers still use
    end

    private

    def obey(request)
      request["fork"] ? fork_worker(request) : App.reopen_logs
      { done: true }
    rescue SystemCallError => e
      raise if Process.pid != @pid

      { error: e.message }
    end

    def load_app
      raise "this runner speaks version #{VERSION} of the protocol" if @config["version"] != VERSION

      Process.setproctitle(@config["own_title"])
      $stdout.sync = $stderr.sync = true
      ignore_signals
      App.load_library
      redis = @config["app_redis"] = AppRedis.new(@config["redis"])
      App.load(@config["app"])
      ignore_signals
      Plugins.check
      Overrides.install
      @config["per_queue"] = App.failed_list_per_queue?
      said = { redis: redis.report, per_queue: @config["per_queue"], active_jobs: App.active_jobs }
      AppRedis.disconnect
      Child.warm_up(@config)
      @channel.say(ready: true, **said)
    rescue Exception => e
      @channel.say(error: Preloader.describe(e))
      exit!(1)
    end

    # Those for the whole pool aren't meant for this process. It ends with its channel.
    def ignore_signals
      Worker::ORDERS.each { |name| trap(name) {} }
    end

    # A go-between forks the worker and ends at once, so that the manager adopts it.
    def fork_worker(request)
      worker = Resque::Worker.new(*request["queues"])
      reader, writer = IO.pipe
      go_between = fork do
        pid = fork do
          [reader, writer, @channel.socket].each(&:close)
          Worker.new(request["fork"], @config, worker).run
        end
        writer.write(pid)
        exit!(0)
      end
      writer.close
      pid = reader.read.to_i
      reader.close
      Process.wait(go_between)
      spawned(worker, request["queues"].join(","), pid) unless request["spare"] || pid.zero?
    end

    def spawned(worker, queues, pid)
      return if Resque::Pool.after_spawn.empty?

      @workers[queues].select! { |other, _| File.exist?("/proc/#{other}") }
      @workers[queues][pid] = worker
      worker.pid = pid
      Resque::Pool.after_spawn.each { |hook| hook.call(worker, pid, @workers) }
    rescue StandardError => e
      warn "an after_spawn hook failed: #{Preloader.describe(e)}"
    end
  end
end
