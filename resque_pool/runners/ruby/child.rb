# frozen_string_literal: true

module ResquePoolRunner
  # A job child. It does what it was forked for and, if reused, performs more jobs.
  # It is made once in the worker, so that each fork has as little as possible to set up.
  class Child
    DONE = %({"done":true}\n)
    ENDING = %({"ending":true}\n)
    WRAPPER = "ActiveJob::QueueAdapters::ResqueAdapter::JobWrapper"

    def self.warm_up(_config)
      Process.respond_to?(:warmup) ? Process.warmup : GC.start
    end

    def initialize(address, config, worker)
      @address = address
      @config = config
      @worker = worker
      @loner = Plugins.loner?
      @worker_pid = Process.pid
    end

    # In the worker, before the fork.
    def prepare(request)
      performing = request["fork"] == "perform"
      @job = read(request, performing)
      forking = performing && @job && !@error && @worker.fork_per_job? && Resque.before_fork.any?
      @worker.run_hook(:before_fork, @job) if forking
    rescue Exception => e
      @error = e
    ensure
      AppRedis.disconnect if forking || @loner
    end

    def run(request)
      @channel = Channel.new(@address)
      @pid = Process.pid
      order = receive
      return leave unless order.key?("last") # anything else means that the job has gone back

      start(request)
      @worker.fork_per_job = false unless order["last"] # so that later jobs skip the fork hooks
      until order["last"] || order["exit"]
        order = receive
        Worker.show(@config, @title = order["title"]) if order["title"]
        perform(@job = read(order, true)) if order["payload"]
      end
      leave
    end

    # Say how the job failed before any hook can hang, and hear whether to run them.
    def failing(job, error)
      leave_if_forked(error)
      @failure ||= begin
        @performing = false
        frames = Array(error.backtrace).map { |frame| Channel.text(frame) }
        unknown = error.is_a?(NameError) && !knows?(job)
        @channel.say(failing: [error.class.to_s, Channel.text(error.message), frames], unknown: unknown)
        new_failure(job, receive["hooks"])
      end
    end

    def on_signal(name, number)
      job_child = Process.ppid == @worker_pid
      if name == "CHLD" then nil
      elsif name == "URG" then terminate if job_child
      elsif job_child && name == "HUP" then App.reopen_logs
      elsif job_child && name == "TERM" && @worker.term_child then interrupt
      elsif !job_child || fatal?(name, number)
        trap(name, "SYSTEM_DEFAULT")
        Process.kill(name, Process.pid)
      end
    end

    private

    def receive
      @channel.receive || exit!(1)
    end

    def start(request)
      case request["fork"]
      when "know" then @channel.say(done: true, known: @job ? knows?(@job) : false)
      when "fail" then fail_with(*request["failure"])
      else perform(@job)
      end
    end

    # Nil if the payload is not a job.
    def read(request, reserving)
      @error = @failure = nil
      payload = decode(request["payload"])
      return unless payload.is_a?(Hash) && payload["class"].is_a?(String)
      return unless payload["args"].nil? || payload["args"].is_a?(Array)

      job = Resque::Job.new(request["queue"], payload)
      job.worker = @worker
      job.pool_child = self
      reserve(request) if reserving && @loner
      job
    end

    def decode(payload)
      Resque.decode(payload)
    rescue StandardError
      nil
    end

    def reserve(request)
      Overrides.payload = request["payload"]
      Resque.reserve(request["queue"])
    rescue StandardError => e
      @error = e
    ensure
      Overrides.payload = nil
    end

    def knows?(job)
      data = job.args&.first
      name = job.payload["class"] == WRAPPER && data.is_a?(Hash) ? data["job_class"] : job.payload["class"]
      Resque.constantize(job.payload["class"]) && Resque.constantize(name).is_a?(Module)
    rescue StandardError, ScriptError
      false
    end

    def perform(job)
      return @channel.say(done: true, unreadable: true) unless job

      title = "Processing #{job.queue} since #{Time.now.to_i} [#{job.payload['class']}]"
      Worker.show(@config, (@title = title).gsub(/[[:cntrl:]]/, " ")) if title != @title
      @performing = true
      @error ? job.fail(@error) : @worker.perform(job)
      @performing = false
      leave_if_forked(nil)
      @failure || @config["measure"] || @worker.shutdown? ? report : @channel.write(DONE)
    end

    # A fork of the job's own may come back here. It ends as a script would, and says nothing of
    # the job, which is still running.
    def leave_if_forked(error)
      return if Process.pid == @pid

      warn error.full_message(highlight: false) if error && !error.is_a?(SystemExit)
      exit!(error.is_a?(SystemExit) ? error.status : !error)
    end

    def fail_with(name, message)
      if @job
        @failure = new_failure(@job, true)
        @job.fail(exception_class(name).allocate.exception(message))
      end
      report
    end

    # The pool's own names for a failure are kinds of DirtyExit, unless the app has taken them.
    def exception_class(name)
      Object.const_set(name, Class.new(Resque::DirtyExit)) unless name.include?(":") || Object.const_defined?(name)
      found = Object.const_get(name)
      found.is_a?(Class) && found <= Resque::DirtyExit ? found : Resque::DirtyExit
    end

    def new_failure(job, hooks)
      Overrides::Failure.new(@config["per_queue"] ? "#{job.queue}_failed" : "failed", [], nil, hooks)
    end

    def report
      said = { done: true }
      said[:signal] = Signal.list["QUIT"] if @worker.shutdown?
      said[:peak] = File.read("/proc/self/status")[/VmHWM:\s*(\d+)/, 1].to_i * 1024 if @config["measure"]
      if (error = @failure&.error)
        said[:error] = Channel.text("#{error.class}: #{error.message}")
      end
      said[:entries] = @failure.entries.map { |entry| Channel.text(entry) } if @failure && (!error || @failure.entries.any?)
      @channel.say(said)
    end

    def fatal?(name, number)
      @config["fatal_signals"].include?(number) && !(name == "TERM" && @worker.graceful_term)
    end

    # The fetcher asks the job to stop. A job may have trapped TERM for itself.
    def terminate
      @asked = true
      Process.kill("TERM", Process.pid)
    end

    # Once, and not for a TERM that is only meant to stop the pool gracefully.
    def interrupt
      return unless @performing && (@asked || fatal?("TERM", Signal.list["TERM"]))

      @performing = false
      raise Resque::TermException, "SIGTERM"
    end

    # A reused child stands for Resque's worker, whose exit sends on what its jobs have gathered.
    def leave
      reused = @config["reuse"] && @title
      @worker.run_hook(:worker_exit) if reused && Resque.respond_to?(:worker_exit)
      exit(0) if reused || @worker.run_at_exit_hooks
      @channel.write(ENDING)
      @channel.socket.close
      exit!(0)
    end
  end
end
