<?php

// A small PHP app to try the pool with.

declare(strict_types=1);

class SendMail
{
    public $args, $queue, $job;

    public function perform(): void
    {
        if (strpos($this->args['to'], '@') === false) {
            throw new InvalidArgumentException("{$this->args['to']} is not an address");
        }
        echo "sent a mail to {$this->args['to']}\n";
    }
}

Resque_Event::listen('onFailure', function (Throwable $exception, Resque_Job $job): void {
    echo "could not send a mail: {$exception->getMessage()}\n";
});
