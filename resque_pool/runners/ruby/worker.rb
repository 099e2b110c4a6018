# frozen_string_literal: true

module ResquePoolRunner
  # A worker: it forks a child when told to, and passes on its signals and that child's end.
  class Worker
    ORDERS = %w[QUIT INT TERM USR1 USR2 CONT HUP].freeze
    HOOKS = %i[queue_empty before_pause after_pause].freeze # which the fetcher asks for

    def self.show(config, state)
      Process.setproctitle("#{config['title']}#{state}")
    end

    def initialize(address, config, worker)
      @address = address
      @channel = Channel.new(address)
      @config = config.merge(@channel.receive || exit!(1))
      @config["title"] = "#{ENV.fetch('RESQUE_PROCLINE_PREFIX', nil)}#{config['title']}"
      @worker = worker
      @pid = Process.pid
      @signals, @signaller = IO.pipe
      @children = {} # each with the fetcher's tag for it
      @forked = false
    end

    def run
      start
      loop do
        ready, = IO.select([@channel.socket, @signals])
        read_signals if ready.include?(@signals)
        break if ready.include?(@channel.socket) && !obey(@channel.receive)
      end
      hook(:shutdown)
      hook(:worker_exit) unless @config["reuse"] && @forked # then its child has run it
    end

    private

    def start
      Process.setsid if @config["own_session"]
      Worker.show(@config, "Starting")
      ENV["QUEUE"] = ENV["QUEUES"] = @config["queues"].join(",")
      @worker.pid = @pid
      @worker.fork_per_job = !@config["reuse"]
      trap_signals
      queues = @worker.instance_variable_get(:@queues).dup # `queues` may ask Redis
      Resque::Pool.after_prefork.each { |hook| hook.call(@worker) }
      @worker.run_hook(:before_first_fork)
      Plugins.check_worker(@worker)
      Plugins.check_queues(@worker, queues)
      @worker.extend(Overrides::Worker)
      @child = Child.new(@address, @config, @worker)
      trap_signals
      AppRedis.disconnect
      grace = [@worker.pre_shutdown_timeout, @worker.term_timeout].map(&:to_f) if @worker.term_child
      facts = { graceful_term: @worker.graceful_term ? true : false, grace: grace, hooks: HOOKS.select { |name| hook?(name) } }
      @channel.say(ready: true, redis: @config["app_redis"].report, **facts)
    rescue Exception => e
      @channel.say(error: Preloader.describe(e))
      @channel.receive # so that the manager hears why before it sees the exit
      exit!(1)
    end

    # Children keep these, since setting them anew would slow each fork.
    def trap_signals
      [*ORDERS, "CHLD", "URG"].each do |name|
        trap(name) do |number|
          next @child.on_signal(name, number) if Process.pid != @pid

          @signaller.write_nonblock(number.chr, exception: false) if name != "URG"
        end
      end
    end

    def read_signals
      @signals.readpartial(256).each_byte do |number|
        name = Signal.signame(number)
        next reap if name == "CHLD"

        @channel.say(signal: number)
        reopen_logs if name == "HUP"
      end
    end

    def reopen_logs
      App.reopen_logs
      @children.each_key { |pid| Process.kill("HUP", pid) }
    end

    # Returns whether to go on.
    def obey(message)
      unless message
        @children.each_key { |pid| Process.kill("KILL", pid) }
        exit!(1)
      end
      fork_child(message) if message["fork"]
      Worker.show(@config, message["title"]) if message["title"]
      run_hook(message["hook"].to_sym) if message["hook"]
      !message["exit"]
    end

    def run_hook(name)
      name == :queue_empty ? hook(name) : hook(name, @worker)
      @channel.say(done: true)
    end

    def hook?(name)
      Resque.respond_to?(name) && Resque.public_send(name).any?
    end

    def hook(name, *args)
      return unless hook?(name)

      @worker.run_hook(name, *args)
      AppRedis.disconnect
    rescue StandardError => e
      warn "a #{name} hook failed: #{Preloader.describe(e)}"
    end

    def fork_child(request)
      @worker.to_s = request["worker"]
      @child.prepare(request)
      unless (pid = fork)
        @channel.socket.close
        @child.run(request)
      end
      @children[pid] = request["tag"]
      @forked = true
      Worker.show(@config, "Forked #{pid} at #{Time.now.to_i}")
    rescue SystemCallError => e
      raise if Process.pid != @pid

      @channel.say(fork_error: e.message, tag: request["tag"])
    end

    def reap
      @children.reject! do |pid, tag|
        _, status = Process.wait2(pid, Process::WNOHANG)
        @channel.say(exited: status.to_i, tag: tag) if status
        status
      end
    end
  end
end
