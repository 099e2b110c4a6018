<?php

return [
    'default' => 'array',
    'mailers' => ['array' => ['transport' => 'array']],
    'from' => ['address' => 'shop@example.com', 'name' => 'Shop'],
];
