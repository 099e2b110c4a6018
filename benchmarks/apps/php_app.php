<?php

// The same work as work.py, for this pool and for php-resque-pool.

require __DIR__ . '/php_stage.php';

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
