# frozen_string_literal: true

module ResquePoolRunner
  # The process that loads the app, and forks a worker whenever the fetcher asks.
  class Preloader
    VERSION = 1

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

      $0 = "resque-pool" # by which agents such as New Relic's know what they are part of
      Process.setproctitle(@config["own_title"])
      $stdout.sync = $stderr.sync = true
      ignore_signals
      App.load_library
      @config["app_redis"] = AppRedis.new(@config["redis"])
      ours = SharedSockets.connections
      before = ENV.to_h
      App.load(@config["app"]) { |refusal| refuse(refusal) }
      ignore_signals
      Plugins.check(@config)
      Plugins.check_environment(before)
      Overrides.install
      Errors.install
      said = facts
      AppRedis.disconnect
      @config["sockets"] = SharedSockets.connections.reject { |inode, _| ours.key?(inode) }
      WarmUp.install
      @channel.say(ready: true, **said)
    rescue Exception => e
      refuse(e)
    end

    # The app itself may have set FORK_PER_JOB, as dotenv does.
    def facts
      reuse = @config["reuse"] = ENV["FORK_PER_JOB"] == "false"
      warn SharedSockets.skipped if reuse && SharedSockets.own_hook
      per_queue = @config["per_queue"] = App.failed_list_per_queue?
      { redis: @config["app_redis"].report, per_queue: per_queue, reuse: reuse, active_jobs: ActiveJobs.all }
    end

    def refuse(error)
      @channel.say(error: Errors.describe(error))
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
      warn "an after_spawn hook failed: #{Errors.describe(e)}"
    end
  end
end
