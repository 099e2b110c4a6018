<?php

// The same work as work.py, for this pool and for php-resque-pool.

Resque::setBackend(getenv('REDIS_URL'));
Resque_Event::listen('beforeFirstFork', function ($worker) {
    $worker->logger = new class {
        public function log()
        {
        }
    };
    file_put_contents(getenv('READY'), '.', FILE_APPEND);
});
define('DONE', fopen(getenv('DONE'), 'a'));

class tiny
{
    public $args, $queue, $job;

    public function perform()
    {
        empty($this->args[1]) || usleep((int) ($this->args[1] * 1e6));
        fwrite(DONE, '.');
    }
}

class stamp
{
    public $args, $queue, $job;

    public function perform()
    {
        fwrite(DONE, pack('d', hrtime(true) / 1e9));
    }
}
