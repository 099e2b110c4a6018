# frozen_string_literal: true

require "uri"

module ResquePoolRunner
  # Gives Resque the pool's Redis before the app loads, and reads what it has afterwards.
  module AppRedis
    module_function

    def client(store = Resque.redis.instance_variable_get(:@redis))
      store.is_a?(::Redis::Namespace) ? client(store.redis) : store
    end

    # So that no fork inherits the connection. Each opens its own if it needs one.
    def disconnect
      redis = client
      redis.close if redis.respond_to?(:close)
    end

    def give(offer)
      @offer = offer
      server = offer["server"]
      where = server.start_with?("unix://") ? { path: server.delete_prefix("unix://") } : {}
      url = server.include?("://") ? server : "redis://#{server}"
      # With a URL of its own, or it would take a password or a database from REDIS_URL.
      @given = ::Redis.new(url: where.empty? ? url : "redis://localhost", db: offer["database"], **where)
      Resque.redis = ::Redis::Namespace.new(offer["prefix"].chomp(":"), redis: @given)
    end

    def report
      namespace = Resque.redis.instance_variable_get(:@redis).full_namespace.to_s
      address = client.equal?(@given) ? @offer : describe(client)
      address.merge("prefix" => namespace.empty? ? "" : "#{namespace}:")
    end

    def describe(redis)
      return { "server" => nil, "why" => "it is a #{redis.class}" } unless redis.respond_to?(:_client)

      options = options_of(redis)
      tls = options[:ssl_params] || {}
      return { "server" => nil, "why" => "it has a client certificate" } if tls[:cert]
      return { "server" => nil, "why" => "it has a cert_store" } if tls[:cert_store]

      login = options.slice(:username, :password).transform_keys(&:to_s)
      login.merge("server" => url(options, tls), "database" => options[:db].to_i)
    end

    # redis-rb 4 has a hash of them. 5 has an object, and keeps the Sentinels as they were given.
    def options_of(redis)
      client = redis._client
      return client.options unless client.respond_to?(:config)

      given = redis.instance_variable_get(:@options)
      fields = given[:sentinels] ? %i[db username password] : %i[db username password host port path]
      given.merge(fields.to_h { |name| [name, client.config.public_send(name)] })
           .merge(ssl: client.config.ssl?, name: (client.config.name if given[:sentinels]))
    end

    # It may be given as a URL, or as a hash that has one.
    def sentinel(given)
      given = given.is_a?(Hash) ? given.transform_keys(&:to_sym) : { url: given }
      return given unless given[:url]

      url = URI(given[:url])
      login = { username: url.user, password: url.password }.reject { |_, text| text.to_s.empty? }
      { host: url.host, port: url.port || 6379, **login.transform_values { |text| URI.decode_www_form_component(text) }, **given }
    end

    def url(options, tls)
      return "unix://#{options[:path]}" if options[:path]

      sentinels = options[:sentinels]&.map { |each| sentinel(each) }
      query = {
        ssl_ca_certs: tls[:ca_file],
        ssl_ca_path: tls[:ca_path],
        ssl_check_hostname: ("false" if tls[:verify_hostname] == false),
        ssl_cert_reqs: ("none" if tls[:verify_mode]&.zero?),
        sentinel_username: options[:sentinel_username] || sentinels&.first&.[](:username),
        sentinel_password: options[:sentinel_password] || sentinels&.first&.[](:password)
      }
      scheme = options[:ssl] || options[:scheme] == "rediss" ? "rediss" : "redis"
      hosts = (sentinels || [options]).map do |each|
        [each[:host].include?(":") ? "[#{each[:host].delete('[]')}]" : each[:host], each[:port]].compact.join(":")
      end
      where = sentinels ? "+sentinel://#{hosts.join(',')}/#{options[:name] || options[:host]}" : "://#{hosts.first}"
      "#{scheme}#{where}?#{URI.encode_www_form(query.compact)}"
    end
  end
end
