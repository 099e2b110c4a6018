class Resque::Railtie < Rails::Railtie
  rake_tasks { task "resque:setup" => :environment }
end
