production: {url: "<%= ENV["DATABASE_URL"] %>"}
